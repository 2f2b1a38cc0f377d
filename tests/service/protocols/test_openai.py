import base64

import numpy as np
import openai
import pytest

import npga
from tests.samples import saved


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def uris(images):
    return [f"data:image/png;base64,{base64.b64encode(saved(i)).decode()}" for i in images]


def codes(answer):
    assert [item.index for item in answer.data] == list(range(len(answer.data)))
    return np.array([item.embedding for item in answer.data])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "dimensions": 32}])
def test_embeddings_are_the_codes(client, shapes, images, options):
    batch = np.tile(images, (25, 1, 1, 1))
    answer = client.embeddings.create(model="shapes", input=uris(batch), **options)
    assert answer.model == "shapes:1"
    np.testing.assert_allclose(codes(answer), shapes.encode(batch), atol=1e-6)


def test_an_input_may_be_alone_or_an_object_and_a_version_and_a_part_may_be_named(
    client, store, images
):
    [uri], model = uris(images[:1]), npga.load("shapes:2", models=store.root, device="cpu")
    for given in (uri, {"image": uri}, [{"image": uri.partition(",")[2]}]):
        answer = client.embeddings.create(
            model="shapes:2", input=given, extra_body={"part": "label"}
        )
        np.testing.assert_allclose(codes(answer), model.encode(images[:1], part="label"), atol=1e-6)


def test_the_image_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["shapes", "stereo"]
    assert client.models.retrieve("shapes:2").id == "shapes:2"


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"input": "a red bicycle"}, 422, "item 0: this model embeds images, not text"),
        ({"input": [[15339, 1917]]}, 422, "not text"),
        ({"input": ["data:image/png;base64,AAAA"]}, 422, "item 0: not an image"),
        ({"input": []}, 422, "no items"),
        ({"dimensions": 8}, 422, "has 32 dimensions"),
        ({"model": "rows"}, 422, "takes rows"),
        ({"model": "absent"}, 404, "no model 'absent'"),
        ({"extra_body": {"prat": "label"}}, 422, "prat: Extra inputs"),
        ({"extra_headers": {"NPGA-Fingerprint": "other"}}, 409, "not comparable"),
    ],
)
def test_refusals_have_openais_form(client, images, changes, status, message):
    with pytest.raises(openai.APIStatusError) as raised:
        client.embeddings.create(**{"model": "shapes", "input": uris(images[:1])} | changes)
    assert raised.value.status_code == status
    assert message in raised.value.body["message"]
