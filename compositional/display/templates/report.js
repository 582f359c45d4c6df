const content = (place) => JSON.parse(place.querySelector("script").textContent);

// A picture is stored as lists for each token, and drawn when its failure is first opened.
function drawPicture(entry) {
  const place = entry.querySelector(".picture");
  if (!place || place.querySelector("div")) return;
  const { panels, tokens } = content(place);
  const values = panels.flatMap(([target, panel], order) =>
    tokens.flatMap(([token, counted, tops, ranks]) =>
      ranks[target].map((rank, layer) => ({ token, counted, layer, top: tops[layer], target, panel, order, rank }))));
  // A saved picture is named after its description, which has the chain's number.
  drawChart(place, { ...structuredClone(shared.picture), description: place.ariaLabel, data: { values } });
}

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
