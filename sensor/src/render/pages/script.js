// Every page is whole without this. It keeps live pages fresh, and sorts and searches in a file.

const REFRESH_MS = 3000;
const PATIENCE_MS = 15000;
/** @param {string} id */
const byId = (id) => document.getElementById(id);

/** @param {Node} node */
const keyOf = (node) =>
  node.nodeName + (node instanceof Element ? (node.getAttribute("data-key") ?? node.id) : "");

/**
 * Changes `old` into `fresh` in place, so that focus, scrolling and typed text stay.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.nodeName === "INPUT" || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of old.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) patch(kept, child);
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

/** @returns {Promise<string>} What is wrong, if anything. */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return "You are signed out. Reload to sign in.";
  if (!response.ok) return `The sensor answers with status ${response.status}. Reload to see why.`;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = /** @type {HTMLElement} */ (document.activeElement);
  patch(document.querySelector("main"), fresh.querySelector("main"));
  patch(byId("stamp"), fresh.getElementById("stamp"));
  document.title = fresh.title;
  // A row that moves loses its focus.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  return "";
}

/** @param {HTMLElement} button */
function keepFresh(button) {
  let paused = false;
  button.hidden = false;
  button.addEventListener("click", () => {
    paused = !paused;
    button.textContent = paused ? "Paused: resume" : "Pause";
    button.classList.toggle("paused", paused);
  });
  const tick = async () => {
    if (!paused && !document.hidden) {
      const fault = await refresh().catch(() => "The sensor does not answer.");
      byId("stale").textContent = fault && `${fault} This page is out of date.`;
      byId("stale").hidden = !fault;
    }
    setTimeout(tick, REFRESH_MS);
  };
  setTimeout(tick, REFRESH_MS);
}

/** @param {HTMLTableElement} table */
function sortAndSearch(table) {
  const rows = [...table.tBodies[0].rows];
  const headings = [...table.tHead.rows[0].cells];
  const text = new Intl.Collator("en", { numeric: true });
  headings.forEach((heading, column) => {
    /** @param {HTMLTableRowElement} row */
    const key = (row) => row.dataset.sort.split(",")[column];
    /** @type {(a: HTMLTableRowElement, b: HTMLTableRowElement) => number} */
    const compare = (a, b) =>
      key(a)
        ? Number(key(a)) - Number(key(b))
        : text.compare(a.cells[column].textContent, b.cells[column].textContent);
    heading.addEventListener("click", () => {
      const was = heading.getAttribute("aria-sort");
      const descends = was ? was === "ascending" : heading.classList.contains("n");
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
      table.tBodies[0].append(...rows.sort((a, b) => (descends ? compare(b, a) : compare(a, b))));
    });
  });
  const search = /** @type {HTMLInputElement} */ (byId("q"));
  search.form.addEventListener("submit", (event) => event.preventDefault());
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const row of rows) row.hidden = !words.every((word) => row.dataset.text.includes(word));
    byId("no-match").hidden = rows.some((row) => !row.hidden);
  });
}

if (byId("pause")) keepFresh(byId("pause"));
const sessions = byId("sessions");
if (sessions instanceof HTMLTableElement && sessions.hasAttribute("data-local")) sortAndSearch(sessions);
// The server never sees a fragment, and a link to the manual needs it after signing in.
const signIn = byId("sign-in-form");
if (signIn instanceof HTMLFormElement) signIn.action += location.hash;
