// Calls to the service. What they throw has a message that is fit to show.
const WORDS = {
  401: "the service needs its API key; reload the page to enter it",
  413: "this is larger than the service takes",
  429: "the service is too busy; try again shortly",
};
const RETRIES = 3;
// The page's own ?novelty= is passed on.
const THRESHOLD = new URLSearchParams(location.search).get("novelty");

export async function call(path, options = {}, attempt = 0) {
  // A page that was opened as user:key@host may not fetch relative addresses.
  const address = new URL(path, location.origin + location.pathname);
  const response = await fetch(address, options).catch(() => {
    throw new Error("the service cannot be reached");
  });
  if (response.status === 429 && attempt < RETRIES) {
    await new Promise((resume) => setTimeout(resume, 1000 * response.headers.get("retry-after")));
    return call(path, options, attempt + 1);
  }
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const detail = answer.detail?.replace(/^not an image.*/, "this is not an image");
  throw new Error(WORDS[response.status] ?? detail ?? `the service answered ${response.status}`);
}

// A sample is { name, files } or { name, row }.
export async function analyse(model, { files, row }, signal) {
  const options = { method: "POST", signal };
  if (files) {
    options.body = new FormData();
    for (const file of files) options.body.append("files", file);
  } else {
    options.headers = { "content-type": "application/json" };
    options.body = JSON.stringify({ rows: [row] });
  }
  const post = (path, query) =>
    call(`${path}?${new URLSearchParams({ model: `${model.name}:${model.version}`, ...query })}`, options);
  const [code] = (await post("encode")).codes;
  if (model.outputs.length === 1) return { code, prediction: {} };
  const { predictions } = await post("classify", THRESHOLD ? { novelty: THRESHOLD } : {});
  return { code, prediction: predictions[0] };
}
