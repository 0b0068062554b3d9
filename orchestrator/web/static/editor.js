// The YAML editor's line numbers, and going to the place of a diagnostic.
"use strict";
const editor = (() => {
  const SPARE_LINES = 2;
  const area = document.getElementById("field-text");
  const gutter = document.getElementById("line-numbers");
  let marks = new Map(); // a severity for each line that has a diagnostic

  const lineHeight = () => parseFloat(getComputedStyle(area).lineHeight);

  // Only the numbers in view are drawn, so that a long manifest is as quick to edit as a short one.
  const draw = () => {
    const above = Math.floor(area.scrollTop / lineHeight());
    const inView = Math.ceil(area.clientHeight / lineHeight()) + SPARE_LINES;
    const length = area.value.split("\n").length;
    const rows = Array.from({ length: inView }, (_, place) => {
      const line = above + place + 1;
      const textContent = line <= length ? line : "\u00a0";
      return Object.assign(document.createElement("div"), { textContent, className: marks.get(line) ?? "" });
    });
    gutter.replaceChildren(...rows);
    gutter.scrollTop = area.scrollTop % lineHeight();
  };

  const mark = (severities) => {
    marks = severities;
    draw();
  };

  // YAML has more kinds of line break than a text area, and its columns count characters rather than UTF-16 units.
  const select = (line, column, width) => {
    const lines = area.value.split(/[\n\x85\u2028\u2029]/);
    const characters = [...(lines[line - 1] ?? "")];
    const before = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const offset = (count) => before + characters.slice(0, count).join("").length;
    area.focus();
    area.setSelectionRange(offset(column - 1), offset(column - 1 + width));
    area.scrollTop = line * lineHeight() - area.clientHeight / 2;
  };

  area.addEventListener("input", () => mark(new Map()));
  area.addEventListener("scroll", draw);
  new ResizeObserver(draw).observe(area);
  return { mark, select };
})();
