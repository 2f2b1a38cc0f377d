// One sample's result.
import { element, sentence } from "./dom.js";

const shown = (value) => (typeof value === "number" ? String(+value.toPrecision(4)) : value);
const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);

function picture(src) {
  // Browsers show few of the formats that the service reads.
  return element("img", { src, alt: "", loading: "lazy", onerror: ({ target }) => target.remove() });
}

function likeliest(probabilities) {
  const classes = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
  return classes.slice(0, 3).map(([name, value]) => {
    const bar = element("span", { className: "share" });
    bar.style.setProperty("--share", `${100 * value}%`);
    return element("div", { className: "class" },
      element("span", {}, name), bar, element("span", {}, `${(100 * value).toFixed(1)}%`));
  });
}

function describe({ label, labels, novelty, known, probabilities, factors }) {
  const values = [...Object.entries(labels ?? {}).slice(1), ...Object.entries(factors ?? {})];
  const familiarity = element("p", { className: known ? "known" : "unknown" },
    known ? "Known" : "Unknown: unlike the training data",
    ` (novelty ${novelty?.toFixed(2)})`);
  return [
    ...(label == null ? [] : [element("h2", {}, shown(label))]),
    ...(known == null ? [] : [familiarity]),
    ...likeliest(probabilities ?? {}),
    ...values.map(([name, value]) => element("p", {}, `${name}: ${shown(value)}`)),
  ];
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
  return element("div", {}, element("small", {}, name), canvas);
}

function drawCode(code, parts) {
  const details = element("details", {}, element("summary", {}, "Code"));
  const draw = () => Object.entries(parts).map(([name, units]) => drawPart(name, code.slice(...units)));
  details.addEventListener("toggle", () => details.append(...draw()), { once: true });
  return details;
}

export class Card {
  #addresses;
  #direction;
  #like = element("a", { className: "like", hidden: true });
  #likeness = -Infinity;

  constructor(sample, index) {
    this.sample = sample;
    this.#addresses = (sample.files ?? []).map((file) => URL.createObjectURL(file));
    this.node = element("article", { id: `sample-${index}`, ariaBusy: true },
      element("div", { className: "views" }, ...this.#addresses.map(picture)),
      element("small", {}, sample.name));
  }

  fill(model, { code, prediction }) {
    const length = Math.sqrt(dot(code, code)) || 1;
    this.#direction = Float32Array.from(code, (value) => value / length);
    this.#finish(...describe(prediction), this.#like, drawCode(code, model.parts));
  }

  fail(error) {
    this.#finish(element("p", { className: "failure" }, sentence(error.message)));
  }

  // By the cosine of their codes. Each card keeps the likest that it has met.
  compare(other) {
    if (other === this || !this.#direction || !other.#direction) return;
    const cosine = dot(this.#direction, other.#direction);
    this.#meet(other, cosine);
    other.#meet(this, cosine);
  }

  discard() {
    this.#addresses.forEach((address) => URL.revokeObjectURL(address));
    this.node.remove();
  }

  #meet(other, cosine) {
    if (cosine <= this.#likeness) return;
    this.#likeness = cosine;
    Object.assign(this.#like, { href: `#${other.node.id}`, hidden: false }).replaceChildren(
      picture(other.#addresses[0]),
      element("small", {}, `Most like ${other.sample.name} (${cosine.toFixed(2)})`));
  }

  #finish(...nodes) {
    this.node.ariaBusy = false;
    this.node.append(...nodes);
  }
}
