const content = (place) => JSON.parse(place.querySelector("script").textContent);

// Where a row of panels is wider than the page, it wraps, since shrunk text could not be read.
function wrap(spec) {
  const room = document.querySelector("h1").clientWidth - 50;
  if (room < 600) spec.config.legend.layout = { top: { direction: "vertical", margin: 4 } };
  for (const part of spec.vconcat ?? [spec]) {
    if (!part.facet) continue;
    const width = part.spec.width ?? part.spec.layer[0].width;
    const columns = Math.max(1, Math.floor(room / (width + (width > 200 ? 60 : 0))));
    // Beside bars, the labels take the room of a second panel.
    const bars = part.spec.layer?.[0].mark.type === "bar" && room < 600;
    Object.assign(part, { facet: part.facet.column ?? part.facet, columns: bars ? 1 : Math.min(columns, 4) });
    part.resolve = { axis: { x: "independent" } };
  }
  return spec;
}

function draw(place, spec) {
  const target = place.appendChild(document.createElement("div"));
  vegaEmbed(target, wrap(spec), { actions: false, renderer: "svg" });
}

// A picture is stored as lists for each token, and drawn when its failure is first opened.
function drawPicture(entry) {
  const place = entry.querySelector(".picture");
  if (!place || place.querySelector("div")) return;
  const values = content(place).flatMap(([token, counted, tops, targets]) =>
    Object.entries(targets).flatMap(([target, ranks]) =>
      ranks.map((rank, layer) => ({ token, counted, layer, top: tops[layer], target, rank }))));
  draw(place, { ...structuredClone(shared.picture), data: { values } });
}

for (const place of document.querySelectorAll(".chart")) draw(place, content(place));
document.addEventListener("toggle", (event) => drawPicture(event.target), true);

// On paper, every entry that the filters let through is open.
let opened = [];
addEventListener("beforeprint", () => {
  opened = document.querySelectorAll("details:not([open], [hidden])");
  for (const entry of opened) {
    entry.open = true;
    drawPicture(entry);
  }
});
addEventListener("afterprint", () => opened.forEach((entry) => { entry.open = false; }));
