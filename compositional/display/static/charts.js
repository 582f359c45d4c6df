// Draw charts from their Vega-Lite specs, on the site and in the reports.
function formatTooltip(value, escaped) {
  if (typeof value !== "object") return escaped(value);
  const known = Object.entries(value).filter(([, each]) => !["null", "NaN", "undefined"].includes(`${each}`));
  const rows = known.map(([name, each]) => `<tr><td class="key">${escaped(name)}</td><td class="value">${escaped(each)}</td></tr>`);
  return `<table>${rows.join("")}</table>`;
}

// A mark with no tooltip, such as a dot or a ring, must not hide that of the mark beneath it.
function patch(group) {
  for (const mark of group.marks ?? []) {
    if (mark.type === "group") patch(mark);
    else if (!mark.encode?.update?.tooltip) mark.interactive ??= false;
  }
  return group;
}

function drawChart(place, spec) {
  const options = { actions: false, renderer: "svg", mode: "vega-lite", patch, tooltip: { formatTooltip } };
  const target = place.appendChild(document.createElement("div"));
  let drawn, room, queue = Promise.resolve();

  // A chart that is drawn again, or saved, keeps what the reader has picked.
  const picked = () => [...target.querySelectorAll(".vega-bind [name]")].map(({ name }) => [name, drawn.view.signal(name)]);
  async function embed(element, laidOut, picks) {
    const result = await vegaEmbed(element, laidOut, options);
    for (const [name, value] of picks) result.view.signal(name, value);
    if (picks.length) await result.view.runAsync();
    return result;
  }

  // What the axes take is known only once they are drawn, so a chart may be drawn again.
  async function draw() {
    if (!target.clientWidth || target.clientWidth === room) return;
    room = target.clientWidth;
    const picks = picked();
    let margin = 60, stacked = false;
    for (let attempt = 0; attempt < 5; attempt++) {
      const [laidOut, panels] = fitted(spec, room, margin, stacked);
      drawn?.finalize();
      drawn = await embed(target, laidOut, picks);
      const width = Number(target.querySelector("svg").getAttribute("width"));
      if (width <= room) break;
      if (!stacked && /"h?concat"/.test(JSON.stringify(laidOut))) stacked = true;
      else margin = Math.max(margin + 4, width - panels);
    }
    // A finger does not hover.
    drawn.view.addEventListener("click", (event, item) => drawn.view.tooltip()(null, event, item, item?.tooltip));
    place.dataset.room = room;
  }

  // A saved chart is as its author laid it out, whatever the screen.
  async function save(kind) {
    const { view } = await embed(document.createElement("div"), structuredClone(spec), picked());
    const name = (spec.description ?? "chart").toLowerCase().replace(/[^\p{L}\d]+/gu, "-").slice(0, 60);
    const link = document.createElement("a");
    Object.assign(link, { href: await view.toImageURL(kind, kind === "png" ? 3 : 1), download: `${name.replace(/-$/, "")}.${kind}` });
    link.click();
    view.finalize();
  }

  const buttons = Object.assign(place.appendChild(document.createElement("div")), { className: "save" });
  for (const kind of ["svg", "png"]) {
    const button = buttons.appendChild(document.createElement("button"));
    Object.assign(button, { textContent: `Save ${kind.toUpperCase()}`, onclick: () => save(kind) });
  }
  const redraw = () => { queue = queue.then(draw); };
  redraw();
  new ResizeObserver(() => matchMedia("print").matches || requestAnimationFrame(redraw)).observe(place);
}

for (const place of document.querySelectorAll("div.chart")) {
  drawChart(place, JSON.parse(place.querySelector("script").textContent));
}
for (const event of ["scroll", "pointerdown"]) {
  addEventListener(event, () => document.getElementById("vg-tooltip-element")?.classList.remove("visible"), true);
}
