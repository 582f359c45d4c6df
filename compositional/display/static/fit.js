// Lay a Vega-Lite spec out for the room that it has. Text that was shrunk could not be read, so
// text is wrapped, panels are narrowed, and a row of panels is broken into several.
const fitted = (() => {
  const SMALLEST = 11, SPACING = 26, PHONE = 560;
  const ruler = document.createElement("canvas").getContext("2d");
  const list = (value) => [value ?? []].flat();
  const parts = (spec) => list(spec.vconcat ?? spec.hconcat ?? spec.concat ?? spec.layer ?? spec.spec);
  const within = (spec) => [spec, ...parts(spec).flatMap(within)];

  function length(text, font) {
    ruler.font = `${font} sans-serif`;
    return ruler.measureText(text).width;
  }

  function lines(text, room, font) {
    return list(text).flatMap((line) => `${line}`.split(" ").reduce((done, word) => {
      const longer = `${done.at(-1)} ${word}`;
      return done.length && length(longer, font) <= room ? [...done.slice(0, -1), longer] : [...done, word];
    }, []));
  }

  // Every value that a field takes, in any of the chart's tables.
  function values(root, field) {
    const tables = [...Object.values(root.datasets ?? {}), ...within(root).map((part) => part.data?.values ?? [])];
    return [...new Set(tables.flatMap((rows) => rows.map((row) => row[field])))].filter((v) => v != null);
  }

  // An expression that gives each long label as its lines, and the most lines that any has.
  function wrapped(labels, room, font) {
    const long = labels.map((label) => [label, lines(label, room, font)]).filter(([, each]) => each.length > 1);
    const cases = long.map(([label, each]) => `datum.value === ${JSON.stringify(label)} ? ${JSON.stringify(each)} : `);
    return [`(${cases.join("")}[datum.label])`, Math.max(1, ...long.map(([, each]) => each.length))];
  }

  function wrapTitle(part, room) {
    if (!part.title) return;
    const title = part.title.text === undefined ? { text: part.title } : part.title;
    const font = `${title.fontWeight ?? "bold"} ${title.fontSize ?? 14}px`;
    part.title = { ...title, text: lines(title.text, room, font) };
    if (title.subtitle) part.title.subtitle = lines(title.subtitle, room, "12px");
  }

  function wrapRowLabels(root, panel, room) {
    let most = 1;
    for (const { encoding: { y } = {} } of within(panel)) {
      if (!["nominal", "ordinal"].includes(y?.type) || y.axis === null || y.axis?.labelExpr) continue;
      if (y.axis?.labelLimit < room) continue; // Tokens, which are cut short on purpose.
      const [label, count] = wrapped(y.scale?.domain ?? values(root, y.field), room, "11px");
      if (count === 1) continue;
      y.axis = { ...y.axis, labelExpr: label, labelLineHeight: 12, labelOffset: { expr: `-6 * (length(${label}) - 1)` } };
      most = Math.max(most, count);
    }
    const offset = within(panel).map((part) => part.encoding?.yOffset).find(Boolean);
    const bars = offset ? (offset.scale?.domain ?? values(root, offset.field)).length : 1;
    const sized = within(panel).filter((part) => part.height?.step);
    if (most > 1 && !within(panel).some((part) => part.height)) panel.height = { step: 12 * most + 4 };
    for (const { height } of most > 1 ? sized : []) height.step = Math.max(height.step, (12 * most + 4) / bars);
  }

  function stackLegends(root, room) {
    for (const { encoding = {} } of within(root)) {
      for (const channel of [encoding.color, encoding.fill, encoding.shape, encoding.strokeDash]) {
        if (!["nominal", "ordinal"].includes(channel?.type) || channel.legend === null) continue;
        const labels = channel.scale?.domain ?? values(root, channel.field);
        const widths = labels.map((label) => length(label, "12px") + 30);
        if (widths.reduce((a, b) => a + b, 0) <= room) continue;
        const [labelExpr] = wrapped(labels, room - 20, "12px");
        const columns = Math.max(1, Math.floor(room / Math.max(...widths)));
        channel.legend = { columns, labelExpr, ...channel.legend };
      }
    }
    root.config.legend.layout = { top: { direction: "vertical", margin: 4 } };
  }

  // A tooltip names its panel and all that the mark encodes. A line gets points that can be hit.
  function completeTooltips(part, outer = {}) {
    const panels = part.facet?.field ? { facet: part.facet } : part.facet;
    const encoding = { ...outer, ...panels, ...part.encoding };
    for (const inner of parts(part)) completeTooltips(inner, encoding);
    if (!part.mark || !encoding.tooltip) return;
    const tooltip = list(encoding.tooltip);
    const missing = Object.values(encoding).filter((each) => each?.field && !each.aggregate
      && (each.type !== "quantitative" || each.field === "layer" || each === encoding.x && part.mark.type === "line")
      && each.axis?.labels !== false && !each.axis?.labelExpr && !tooltip.some(({ field }) => field === each.field));
    const named = new Map(missing.map(({ field, type }) => [field, { field, type }]));
    part.encoding = { ...part.encoding, tooltip: [...named.values(), ...tooltip] };
    if (part.mark.type !== "line") return;
    part.mark.point ??= { opacity: 0, size: 120 };
    const dashes = encoding.strokeDash; // Its legend would now show those points.
    if (dashes && dashes.legend !== null) {
      dashes.legend = { symbolType: "stroke", symbolStrokeColor: "#555", symbolSize: 400, ...dashes.legend };
    }
  }

  // Rows of panels, or single ones: all that has a width of its own.
  const rows = (spec) => (spec.facet || spec.layer || spec.mark ? [spec] : parts(spec).flatMap(rows));
  const widthOf = (panel) => within(panel).map((part) => part.width).find(Number.isFinite);

  // Gives the width that the row's panels now take.
  function fitRow(root, row, room, phone) {
    const panel = row.spec ?? row, natural = widthOf(panel) ?? 300;
    const facet = row.facet?.column ?? (row.facet?.field ? row.facet : null);
    const count = facet ? Math.min(row.columns ?? Infinity, values(root, facet.field).length) : 1;
    const most = Math.max(1, Math.floor((room + SPACING) / (Math.max(100, 0.72 * natural) + SPACING)));
    const columns = Math.ceil(count / Math.ceil(count / most)); // Four panels go two by two.
    const wanted = columns === 1 && count > 1 ? Math.max(natural, 200) : natural;
    const width = Math.floor(Math.max(60, Math.min(wanted, (room + SPACING) / columns - SPACING)));
    for (const part of within(panel)) {
      if (Number.isFinite(part.width) || part === panel && !within(panel).some((each) => each.width)) part.width = width;
      const x = part.encoding?.x;
      if (x?.title) x.title = lines(x.title, width + SPACING - 6, "11px");
      const legend = part.encoding?.color?.legend;
      if (legend?.gradientLength) legend.gradientLength = Math.min(legend.gradientLength, width);
    }
    wrapRowLabels(root, panel, phone ? 112 : 220);
    if (!facet) return width;
    let heading = facet, labels = values(root, facet.field);
    if (columns < count) {
      if (row.facet.row) { // A panel that leaves its row must name it.
        const [a, b] = [row.facet.row.field, facet.field].map((field) => `datum[${JSON.stringify(field)}]`);
        row.transform = [...list(row.transform), { calculate: `${a} + ', ' + ${b}`, as: "panel " }];
        heading = { field: "panel ", type: "nominal", title: null, sort: null };
        labels = values(root, row.facet.row.field).flatMap((first) => labels.map((second) => `${first}, ${second}`));
      }
      Object.assign(row, { facet: heading, columns });
      row.resolve = { ...row.resolve, axis: { x: "independent", ...row.resolve?.axis } };
    }
    const [labelExpr, tall] = wrapped(labels, width + SPACING - 6, "bold 12px");
    if (tall > 1) heading.header = { labelExpr, labelBaseline: "top", labelPadding: 14 * tall + 4, labelLineHeight: 14, ...heading.header };
    row.spacing = SPACING;
    return columns * (width + SPACING) - SPACING;
  }

  // `margin` is what axes and labels take. Gives the spec, and the width of its widest row's panels.
  return (original, room, margin, stacked) => {
    const spec = structuredClone(original);
    completeTooltips(spec);
    for (const part of within(spec)) {
      if (stacked && (part.hconcat ?? part.concat)) {
        part.vconcat = part.hconcat ?? part.concat;
        for (const key of ["hconcat", "concat", "columns"]) delete part[key];
      }
      if (part.mark?.fontSize < SMALLEST) part.mark.fontSize = SMALLEST;
      wrapTitle(part, room - 16);
    }
    stackLegends(spec, room - margin);
    return [spec, Math.max(...rows(spec).map((row) => fitRow(spec, row, room - margin, room < PHONE)))];
  };
})();
