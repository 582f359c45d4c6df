// A table that is too wide for its place is set tighter, or failing that, as a card for each row.
for (const table of document.querySelectorAll("article table:has(thead)")) {
  const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  for (const row of table.querySelectorAll("tbody tr")) {
    [...row.cells].forEach((cell, at) => { cell.dataset.column = names[at] ?? ""; });
  }
  const wordy = [...table.querySelectorAll("td")].some((cell) => cell.textContent.length > 60);
  const place = table.parentElement;
  let room;
  const fit = () => {
    // A font that loads late can widen a table in a place that has not changed.
    if (place.clientWidth === room && (table.scrollWidth <= room + 1 || table.matches(".cards"))) return;
    room = place.clientWidth;
    const overflows = () => table.scrollWidth > room + 1;
    table.classList.remove("cards", "tighter");
    table.classList.toggle("tighter", room >= 560 && overflows());
    table.classList.toggle("cards", overflows() || wordy && room < Math.min(560, 135 * names.length));
  };
  fit();
  table.classList.toggle("prose", wordy && names.length < 4);
  const observer = new ResizeObserver(() => requestAnimationFrame(fit));
  for (const each of [place, table]) observer.observe(each);
}

// A link in the Contents drawer stays on the page, so nothing else would close the drawer.
document.addEventListener("click", (event) => event.target.closest("a[href^='#']")?.closest("dialog")?.close());

// A link opens the folds around its target. Charts and formulas then move the target as they are
// drawn, so the page follows it until the reader takes over.
let followed = null;
const follow = () => followed?.scrollIntoView({ behavior: "instant" });
function land(hash) {
  followed = document.getElementById(decodeURIComponent(hash.slice(1)));
  followed?.querySelector(":scope > details.fold")?.setAttribute("open", "");
  for (let outer = followed; outer; outer = outer.parentElement) {
    if (outer.matches("details")) outer.open = true;
  }
}
land(location.hash);
// After Back or a reload, the browser returns to where the reader was.
if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") followed = null;
new ResizeObserver(follow).observe(document.querySelector("article") ?? document.body);
addEventListener("load", follow);
addEventListener("hashchange", () => { land(location.hash); follow(); });
for (const event of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(event, () => { followed = null; }, { capture: true, passive: true });
}

// On paper, folded sections and tables are open. Folded code stays as the reader has it.
let opened = [];
addEventListener("beforeprint", () => {
  opened = document.querySelectorAll(":is(details.fold, .cell_output details):not([open], [hidden])");
  for (const entry of opened) entry.open = true;
});
addEventListener("afterprint", () => opened.forEach((entry) => { entry.open = false; }));
