import { Card } from "./card.js";
import { byId, element, sentence } from "./dom.js";
import { dropZone } from "./files.js";
import { analyse, call } from "./service.js";

const MOST_SAMPLES = 500;
const AT_ONCE = 3;
const POLL_MS = 2000;

let models = [];
let model;
let cards = [];
let run = new AbortController();

const complain = (error) => (byId("error").textContent = error ? sentence(error.message) : "");
const inputOf = ({ rule }) => JSON.stringify([rule.views, rule.columns]);

// Each sample is a request of its own, so a bad file costs no other its answer.
async function show(samples) {
  run.abort();
  const { signal } = (run = new AbortController());
  cards.forEach((card) => card.discard());
  cards = samples.slice(0, MOST_SAMPLES).map((sample, index) => new Card(sample, index));
  byId("results").append(...cards.map((card) => card.node));
  complain();

  const waiting = cards.values();
  const of = samples.length > cards.length ? `the first ${cards.length} of ${samples.length}` : cards.length;
  function report(done) {
    Object.assign(byId("progress"), { max: cards.length || 1, value: done, hidden: done === cards.length });
    byId("status").textContent = cards.length ? `${done} of ${of}, by ${model.name}:${model.version}` : "";
  }
  async function work() {
    for (const card of waiting) {
      const answer = await analyse(model, card.sample, signal).catch((error) => error);
      if (signal.aborted) return;
      if (answer instanceof Error) card.fail(answer);
      else card.fill(model, answer);
      cards.forEach((other) => card.compare(other));
      report(byId("progress").value + 1);
    }
  }
  report(0);
  await Promise.all(Array.from({ length: AT_ONCE }, work));
}

// With several views, each has a place of its own, and their files are paired in order.
function dropZones(views) {
  const lists = views.map(() => []);
  return views.map((view, at) =>
    dropZone(views.length > 1 ? `Drop the “${view}” images here.` : "Drop images or a folder here.", (list) => {
      lists[at] = list;
      const whole = lists.every(({ length }) => length === list.length);
      show(whole ? list.map((_, i) => ({
        name: lists.map((each) => each[i].name).join(", "),
        files: lists.map((each) => each[i].file),
      })) : []);
      const counts = views.map((name, i) => `${lists[i].length} for “${name}”`).join(", ");
      if (!whole) byId("status").textContent = `Each view needs as many images: ${counts}.`;
      else if (!list.length) byId("status").textContent = "There were no files.";
    }));
}

function cellInputs({ columns, categories = [] }) {
  return columns.map((column, at) => {
    const names = categories.find((each) => each.column === column)?.names ?? [];
    const input = element("input", { autocomplete: "off" });
    input.setAttribute("list", `names-${at}`);
    return element("label", {}, element("small", {}, column), input,
      element("datalist", { id: `names-${at}` }, ...names.map((name) => new Option(name))));
  });
}

const cells = () => [...byId("cells").querySelectorAll("input")];
const fillCells = (values) => cells().forEach((input, at) => (input.value = values[at] ?? ""));

function choose() {
  const before = model;
  model = models[byId("model").selectedIndex];
  if (before?.name === model.name && before.version === model.version) return;
  const { name, version, units, precision, rule } = model;
  byId("about").textContent = `Version ${version}: a code of ${units} units, in ${precision}.`;
  byId("report").href = `models/${name}:${version}/report`;
  byId("sample").hidden = false;
  if (before && inputOf(before) === inputOf(model)) return show(cards.map((card) => card.sample));
  byId("images").hidden = !rule.views;
  byId("row").hidden = !rule.columns;
  byId("images").replaceChildren(...dropZones(rule.views ?? []));
  byId("cells").replaceChildren(...(rule.columns ? cellInputs(rule) : []));
  return show([]);
}

async function trySample() {
  const asked = model;
  const { images, rows } = await call(`models/${model.name}:${model.version}/sample`);
  if (model.name !== asked.name) return;
  if (rows) {
    fillCells(model.rule.columns.map((column) => rows[0][column]));
    return byId("row").requestSubmit();
  }
  const bytes = (uri) => Uint8Array.from(atob(uri.split(",")[1]), (letter) => letter.charCodeAt());
  show([{ name: "A drawn digit", files: images.map((uri) => new Blob([bytes(uri)])) }]);
}

// After a promotion, what is on the page is answered again by the new version.
async function follow(troubled) {
  try {
    const listed = (await call("models")).models;
    if (!listed.length) throw new Error("the store has no model that can be served; train one");
    if (troubled) complain();
    if (String(listed.map(({ name }) => name)) !== String(models.map(({ name }) => name))) {
      const wanted = (each) => (listed.some(({ name }) => name === model?.name) ? each.name === model.name : each.default);
      byId("model").replaceChildren(...listed.map((each) => new Option(each.name, each.name, false, wanted(each))));
    }
    models = listed;
    choose();
    setTimeout(follow, POLL_MS, false);
  } catch (error) {
    complain(error);
    setTimeout(follow, POLL_MS, true);
  }
}

byId("model").onchange = choose;
byId("sample").onclick = () => trySample().catch(complain);
byId("row").onsubmit = (event) => {
  event.preventDefault();
  show([{ name: "This row", row: cells().map((input) => input.value.trim()) }]);
};
// A whole row, from a spreadsheet or a CSV file, is spread over the cells.
byId("cells").onpaste = (event) => {
  const line = event.clipboardData.getData("text").replace(/[\r\n]+$/, "");
  const values = line.split(["\t", ";", ","].find((mark) => line.includes(mark)) ?? /\s+/);
  if (values.length !== cells().length) return;
  event.preventDefault();
  fillCells(values);
};
// A file that misses its place would otherwise replace the page.
document.ondragover = document.ondrop = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
follow(false);
