// Names come from users' data, so they only ever reach the page as text nodes.
const byId = (id) => document.getElementById(id);
let models = [];
const chosen = () => models[byId("model").selectedIndex];

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, options) {
  const response = await fetch(path, options);
  const answer = await response.json();
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.detail), { index: answer.index });
}

function showModel() {
  const { name, version, units, precision, input } = chosen();
  const images = input.kind === "images";
  byId("about").textContent = `Version ${version}: a code of ${units} units, in ${precision}.`;
  byId("report").href = `models/${name}:${version}/report`;
  byId("drop").hidden = !images;
  byId("row").hidden = images;
  if (images) {
    const views = input.views.length > 1 ? ` Each sample is ${input.views.join(", then ")}.` : "";
    byId("invitation").textContent = `Drop images here, or pick some.${views}`;
  } else {
    byId("columns").textContent = `Type a row: ${input.columns.join(", ")}`;
  }
  byId("results").replaceChildren();
}

function drawPart(name, values) {
  const width = Math.min(values.length, values.length > 512 ? 100 : 32);
  const canvas = element("canvas", { width, height: Math.ceil(values.length / width) });
  const context = canvas.getContext("2d");
  const peak = Math.max(1e-9, ...values.map(Math.abs));
  values.forEach((value, i) => {
    context.fillStyle = `hsl(${value < 0 ? 20 : 218} 73% ${96 - (66 * Math.abs(value)) / peak}%)`;
    context.fillRect(i % width, Math.floor(i / width), 1, 1);
  });
  return element("div", {}, element("small", {}, `${name} part`), canvas);
}

function card(model, files, prediction, code) {
  const pictures = files.map((file) => element("img", { src: URL.createObjectURL(file), alt: file.name }));
  const classes = Object.entries(prediction.probabilities)
    .sort((a, b) => b[1] - a[1])
    .slice(0, 3)
    .map(([name, value]) =>
      element("div", { className: "class" }, element("span", {}, name), element("progress", { value }),
        element("span", {}, `${(100 * value).toFixed(1)}%`)));
  const factors = Object.entries(prediction.factors).map(([name, value]) =>
    element("p", {}, `${name}: ${typeof value === "number" ? +value.toPrecision(4) : value}`));
  const parts = Object.entries(model.parts).map(([name, [start, stop]]) => drawPart(name, code.slice(start, stop)));
  return element("article", {},
    element("div", {}, ...pictures),
    element("div", {}, element("h2", {}, prediction.label), ...classes, ...factors),
    element("div", {}, ...parts));
}

async function submit(options, files = []) {
  const model = chosen();
  byId("error").textContent = "";
  try {
    const post = (path) => call(`${path}?model=${model.name}:${model.version}`, { method: "POST", ...options });
    const [{ predictions }, { codes }] = await Promise.all([post("classify"), post("encode")]);
    const views = files.length / codes.length;
    byId("results").replaceChildren(
      ...codes.map((code, i) => card(model, files.slice(i * views, (i + 1) * views), predictions[i], code)));
  } catch (error) {
    const file = files[error.index];
    byId("results").replaceChildren();
    byId("error").textContent = file ? `${file.name}: ${error.message}` : error.message;
  }
}

function submitFiles(list) {
  const body = new FormData();
  for (const file of list) body.append("files", file);
  if (list.length) submit({ body }, [...list]);
}

byId("model").onchange = showModel;
byId("files").onchange = (event) => submitFiles(event.target.files);
byId("drop").ondragleave = () => byId("drop").classList.remove("over");
byId("drop").ondragover = (event) => {
  event.preventDefault();
  byId("drop").classList.add("over");
};
byId("drop").ondrop = (event) => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  submitFiles(event.dataTransfer.files);
};
byId("row").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("values").value.trim();
  const cells = /[;\t]/.test(text) ? text.replaceAll(",", ".").split(/[;\t]/) : text.split(/\s*,\s*|\s+/);
  const row = cells.map((cell) => cell.trim());
  submit({ headers: { "content-type": "application/json" }, body: JSON.stringify({ rows: [row] }) });
};

({ models } = await call("models"));
byId("model").append(...models.map((model) => new Option(model.name, model.name, model.default, model.default)));
if (models.length) showModel();
else byId("error").textContent = "The store has no model that can be served. Train one, then reload.";
