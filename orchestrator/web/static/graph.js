// Draws a job's tasks and their dependencies, with the layout that the library dagre gives.
"use strict";
{
  const BOX_HEIGHT = 34;
  const TEXT_STARTS_AT = 33;
  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "13px system-ui, sans-serif" });
  const ZOOM_STEP = 1.4;
  let library;
  let zoom = "full"; // or "fit", or a scale

  const svg = (tag, attributes, ...children) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  };

  // Only a page with a graph pays for the library.
  const load = (src) => new Promise((onload, onerror) => document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror })));

  const layOut = (boxes, lines) => {
    const graph = new dagre.graphlib.Graph().setGraph({ rankdir: "LR", nodesep: 12, edgesep: 10, ranksep: 64, marginx: 2, marginy: 8 });
    const width = TEXT_STARTS_AT + Math.max(...boxes.map(({ name }) => ruler.measureText(name).width)) + 14;
    // Names become keys of the library's objects, where one such as "constructor" would be taken.
    for (const { name } of boxes) graph.setNode(`:${name}`, { width, height: BOX_HEIGHT });
    for (const line of lines) graph.setEdge(`:${line.from}`, `:${line.to}`, {});
    dagre.layout(graph);
    return graph;
  };

  // A line runs level through each column, in the lane that the layout has kept for it, and bends only between columns.
  // Straight from point to point it could cross a box, and would then seem to end there.
  const pathOf = (graph, line) => {
    const from = graph.node(`:${line.from}`);
    const to = graph.node(`:${line.to}`);
    const lanes = graph.edge(`:${line.from}`, `:${line.to}`).points.slice(2, -2).filter((_, at) => at % 2 === 0);
    let x = from.x + from.width / 2;
    let { y } = from;
    let path = `M${x} ${y}`;
    for (const next of [...lanes, to]) {
      const left = next.x - from.width / 2;
      const middle = (x + left) / 2;
      path += `C${middle} ${y} ${middle} ${next.y} ${left} ${next.y}`;
      x = left + from.width;
      y = next.y;
      if (next !== to) path += `H${x}`;
    }
    return path;
  };

  const drawLine = (graph, line) => {
    const title = svg("title", {}, `${line.to} depends on ${line.from}${line.each ? ", item by item" : ""}`);
    return svg("path", { d: pathOf(graph, line), class: line.each ? "line each" : "line" }, title);
  };

  const drawBox = (graph, job, { name }) => {
    const { x, y, width, height } = graph.node(`:${name}`);
    return svg(
      "a",
      { href: `/jobs/${job}/tasks/${name}`, tabindex: -1, transform: `translate(${x - width / 2} ${y - height / 2})` },
      svg("title", {}),
      svg("rect", { width, height, rx: 7 }),
      svg("use", { x: 10, y: 9, width: 16, height: 16 }),
      svg("text", { x: TEXT_STARTS_AT, y: 21 }, name),
    );
  };

  const showState = (box, { name, state }) => {
    box.setAttribute("class", state);
    box.querySelector("title").textContent = `${name}: ${state}`;
    box.querySelector("use").setAttribute("href", `#icon-${state}`);
  };

  // The frame grows with the graph up to its greatest height, so that is the height to fit.
  const fittingScale = (place) => {
    const { width, height } = place.firstChild.viewBox.baseVal;
    return Math.min(1, (place.offsetWidth - 1) / width, (parseFloat(getComputedStyle(place).maxHeight) - 1) / height);
  };

  const scaleOf = (place) => {
    const fitting = fittingScale(place);
    return Math.min(1, Math.max(fitting, { fit: fitting, full: 1 }[zoom] ?? zoom));
  };

  const resize = () => {
    const place = document.getElementById("graph");
    const picture = place?.firstChild;
    if (!picture) return;
    const { width, height } = picture.viewBox.baseVal;
    const scale = scaleOf(place);
    picture.setAttribute("width", width * scale);
    picture.setAttribute("height", height * scale);
    document.getElementById("graph-tools").hidden = fittingScale(place) === 1;
  };

  // What is in the middle of the frame stays there.
  const changeZoom = ({ target }) => {
    const choice = target.closest("#graph-tools button")?.value;
    if (!choice) return;
    const place = document.getElementById("graph");
    const before = scaleOf(place);
    const across = (place.scrollLeft + place.clientWidth / 2) / before;
    const down = (place.scrollTop + place.clientHeight / 2) / before;
    zoom = { in: before * ZOOM_STEP, out: before / ZOOM_STEP }[choice] ?? choice;
    resize();
    place.scrollTo(across * scaleOf(place) - place.clientWidth / 2, down * scaleOf(place) - place.clientHeight / 2);
  };

  const draw = async () => {
    const data = document.getElementById("graph-data")?.dataset;
    if (!data) return;
    await (library ??= load(data.library));
    const place = document.getElementById("graph");
    const boxes = JSON.parse(data.boxes);
    const lines = JSON.parse(data.lines);
    const shape = JSON.stringify([boxes.map((box) => box.name), lines]);
    if (place.shape !== shape) {
      const graph = layOut(boxes, lines);
      const { width, height } = graph.graph();
      const parts = [...lines.map((line) => drawLine(graph, line)), ...boxes.map((box) => drawBox(graph, data.job, box))];
      place.replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, ...parts));
      place.shape = shape;
      resize();
      place.scrollTop = graph.node(`:${boxes[0].name}`).y * scaleOf(place) - place.clientHeight / 2;
    }
    place.querySelectorAll("a").forEach((box, at) => showState(box, boxes[at]));
  };

  document.addEventListener("refreshed", draw);
  document.addEventListener("click", changeZoom);
  addEventListener("resize", resize);
  draw();
}
