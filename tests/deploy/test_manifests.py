import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from npga_service.settings import Settings
from tests.processes import ROOT, serving
from tests.service.callers import PNG

MANIFESTS = {
    manifest["kind"]: manifest
    for file in sorted((ROOT / "deploy/kubernetes").iterdir())
    for manifest in yaml.safe_load_all(file.read_text())
}


@pytest.mark.parametrize("kind", MANIFESTS)
def test_each_manifest_fits_its_schema(kind):
    assert kubernetes_validate.validate(MANIFESTS[kind], "1.35", strict=True)


def test_the_pods_settings_probes_and_grace_suit_the_service(store):
    pod = MANIFESTS["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    given = {v["name"][5:].lower(): v.get("value", "secret") for v in container["env"]}
    settings = Settings(**given)
    assert settings.drain_seconds + settings.finish_seconds < pod["terminationGracePeriodSeconds"]
    with serving(store.root, **given | {"grpc_port": 0, "drain_seconds": 0}) as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert server.http.get(container[probe]["httpGet"]["path"]).status_code == 200


def test_the_alerts_read_metrics_that_exist(server):
    server.http.post("/classify", content=PNG)
    wanted = re.findall(r"(?<!:)npga_\w+", (ROOT / "deploy/alerts.yml").read_text())
    declared = re.findall(r"# TYPE (\w+)", server.http.get("/metrics").text)
    assert {re.sub("_(bucket|count)$", "", name) for name in wanted} <= set(declared)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on the PATH")
def test_the_alerts_fire_on_drift_alone():
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/deploy/alerts.test.yml"], check=True)
