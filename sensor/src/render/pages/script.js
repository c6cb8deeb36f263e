// Every page is whole without this. It keeps live pages fresh, sorts and searches in a file, reads
// and zooms charts, and copies remedies.

const REFRESH_MS = 3000;
const PATIENCE_MS = 15000;
/** A shorter drag is a click. */
const MIN_DRAG_PIXELS = 6;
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
  // A sort, a zoom or another page of rows loads the page again, and must leave it paused.
  let paused = sessionStorage.getItem("paused") === location.pathname;
  const show = () => {
    sessionStorage.setItem("paused", paused ? location.pathname : "");
    button.textContent = paused ? "Paused: resume" : "Pause";
    button.classList.toggle("paused", paused);
  };
  show();
  button.hidden = false;
  button.addEventListener("click", () => {
    paused = !paused;
    show();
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
function sortByHeadings(table) {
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
      // `rows` keeps its order, so rows that tie have the worst first.
      table.tBodies[0].append(...[...rows].sort((a, b) => (descends ? compare(b, a) : compare(a, b))));
    });
  });
}

/**
 * Hides the overview's rows that lack a word, and all else but their tables.
 * @param {HTMLInputElement} search
 */
function searchInFile(search) {
  const overview = byId("overview");
  const apply = () => {
    const text = search.value.toLowerCase();
    const words = text.match(/lbtrm:[\da-f.:]+\d/) ?? text.split(/\s+/).filter(Boolean);
    overview.classList.toggle("searching", words.length > 0);
    for (const row of overview.querySelectorAll("tr")) {
      if (row.dataset.text) row.hidden = !words.every((word) => row.dataset.text.includes(word));
    }
    if (byId("no-match")) byId("no-match").hidden = !!document.querySelector("#sessions tbody tr:not([hidden])");
  };
  search.form.addEventListener("submit", (event) => event.preventDefault());
  search.addEventListener("input", () => {
    if (!overview.checkVisibility()) location.hash = "overview";
    apply();
    search.focus();
  });
  // The Overview tab leads back from the results.
  document.querySelector("header nav a").addEventListener("click", () => {
    search.value = "";
    apply();
  });
}

/** Shows a chart's values under the pointer. On a page with a span, a drag sets that. */
function followPointer() {
  const [cursor, readout] = ["cursor", "readout"].map((id) =>
    document.body.appendChild(Object.assign(document.createElement("div"), { id, hidden: true })),
  );
  /** @type {{chart: HTMLElement, x: number} | null} */
  let drag = null;
  /** @type {(event: PointerEvent) => HTMLElement | null} */
  const chartOf = (event) => drag?.chart ?? /** @type {Element} */ (event.target).closest(".strips");
  /** @type {(chart: HTMLElement, x: number) => {x: number, time: number}} */
  const place = (chart, x) => {
    const { left, width } = chart.querySelector(".axis").getBoundingClientRect();
    const share = Math.min(Math.max((x - left) / width, 0), 1);
    return { x: left + share * width, time: Number(chart.dataset.from) + share * Number(chart.dataset.length) };
  };
  /** @param {PointerEvent} event */
  const show = (event) => {
    const chart = chartOf(event);
    cursor.hidden = readout.hidden = !chart;
    if (!chart) return;
    const { x, time } = place(chart, event.clientX);
    const step = Math.floor((time - Number(chart.dataset.start)) / Number(chart.dataset.step));
    const values = [...chart.querySelectorAll(".strip")].map((strip) => {
      const { name, values, unit } = /** @type {SVGElement} */ (strip).dataset;
      return `${name}: ${values?.split(" ")[step] ?? 0} ${unit}`;
    });
    const mark = /** @type {Element} */ (event.target).closest(".lane a")?.textContent;
    const digits = Number(chart.dataset.length) < 120000 ? 21 : 19;
    const when = `${new Date(time).toISOString().slice(0, digits).replace("T", " ")} UTC`;
    readout.textContent = [when, mark, ...values].filter(Boolean).join("\n");
    const { top, height } = chart.getBoundingClientRect();
    const [from, to] = [x, drag ? place(chart, drag.x).x : x].sort((a, b) => a - b);
    Object.assign(cursor.style, { left: `${from}px`, width: `${to - from}px`, top: `${top}px`, height: `${height}px` });
    const left = x < innerWidth / 2 ? x + 14 : x - 14 - readout.offsetWidth;
    Object.assign(readout.style, { left: `${Math.max(left, 0)}px`, top: `${event.clientY + 14}px` });
  };
  const end = () => {
    drag = null;
    cursor.hidden = readout.hidden = true;
  };
  addEventListener("pointermove", show);
  addEventListener("pointercancel", end);
  addEventListener("scroll", end);
  addEventListener("pointerdown", (event) => {
    if (byId("span") && event.button === 0 && chartOf(event)) drag = { chart: chartOf(event), x: event.clientX };
    show(event);
  });
  addEventListener("pointerup", (event) => {
    const times = drag && Math.abs(event.clientX - drag.x) >= MIN_DRAG_PIXELS
      ? [drag.x, event.clientX].map((x) => place(drag.chart, x).time)
      : [0, 0];
    drag = null;
    if (times[0] === times[1]) return;
    const url = new URL(location.href);
    for (const name of ["page", "from", "to"]) url.searchParams.delete(name);
    url.searchParams.set("since", new Date(Math.floor(Math.min(...times) / 100) * 100).toISOString());
    url.searchParams.set("until", new Date(Math.ceil(Math.max(...times) / 100) * 100).toISOString());
    location.assign(url);
  });
}

/** @param {MouseEvent} event */
function copyRemedy({ target }) {
  if (!(target instanceof HTMLElement && target.matches(".copy"))) return;
  // The newer clipboard interface is missing on a page that comes over plain HTTP.
  getSelection().selectAllChildren(target.nextElementSibling);
  target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
}

if (byId("pause")) keepFresh(byId("pause"));
followPointer();
addEventListener("click", copyRemedy);
const [sessions, search] = [byId("sessions"), byId("q")];
if (sessions instanceof HTMLTableElement && sessions.hasAttribute("data-local")) sortByHeadings(sessions);
if (search instanceof HTMLInputElement && document.querySelector(".found")) searchInFile(search);
// Back may bring a page from the browser's cache, with the text that was typed to leave it.
else addEventListener("pageshow", ({ persisted }) => persisted && document.querySelectorAll("form").forEach((it) => it.reset()));
// The server never sees a fragment, and a link to the manual needs it after signing in.
const signIn = byId("sign-in-form");
if (signIn instanceof HTMLFormElement) signIn.action += location.hash;
