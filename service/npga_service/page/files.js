// A place to drop or pick image files and folders.
import { element } from "./dom.js";

const order = new Intl.Collator(undefined, { numeric: true });
const isClutter = (path) => /(^|\/)(\.|__MACOSX\/|Thumbs\.db$|desktop\.ini$)/.test(path);

async function* walk(entry) {
  if (entry.isFile) {
    yield { name: entry.fullPath.slice(1), file: await new Promise((ok, no) => entry.file(ok, no)) };
    return;
  }
  const reader = entry.createReader();
  // Each read gives only some of a folder's entries.
  for (let some; (some = await new Promise((ok, no) => reader.readEntries(ok, no))).length; ) {
    for (const child of some) yield* walk(child);
  }
}

const named = (file) => ({ name: file.webkitRelativePath || file.name, file });

async function dropped(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
  const lists = found.map((each) => (each instanceof File ? [named(each)] : Array.fromAsync(walk(each))));
  return (await Promise.all(lists)).flat();
}

// `take` gets a list of { name, file }, in the order of their names.
export function dropZone(invitation, take) {
  const give = (list) =>
    take(list.filter(({ name }) => !isClutter(name)).sort((a, b) => order.compare(a.name, b.name)));

  function picker(text, properties) {
    const input = element("input", { type: "file", multiple: true, hidden: true, ...properties });
    input.onchange = () => {
      give([...input.files].map(named));
      input.value = ""; // Or the same file could not be picked again.
    };
    return [input, element("button", { onclick: () => input.click() }, text)];
  }

  const zone = element("div", { className: "drop" }, element("p", {}, invitation),
    ...picker("Pick files"), ...picker("Pick a folder", { webkitdirectory: true }));
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  zone.ondrop = async (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    give(await dropped(event.dataTransfer));
  };
  return zone;
}
