// Turns a run of a terminal's text into a node of the page, in colours that can be read.
"use strict";

const terminalNode = (() => {
  // These two are also the colours of .log in subtask.css.
  const TEXT = [220, 224, 232];
  const BACKGROUND = [18, 21, 28];
  const LEAST_CONTRAST = 4.6;
  const BASIC = [
    [0, 0, 0], [240, 90, 95], [60, 190, 120], [225, 190, 70], [95, 140, 250], [205, 115, 220], [60, 190, 205], [220, 224, 232],
    [125, 133, 150], [255, 134, 140], [105, 225, 160], [250, 225, 110], [139, 175, 255], [230, 155, 245], [110, 225, 235], [255, 255, 255],
  ];

  const rgbOf = (colour) => {
    if (typeof colour !== "number") return colour;
    if (colour < 16) return BASIC[colour];
    if (colour >= 232) return Array(3).fill(8 + 10 * (colour - 232));
    const steps = [36, 6, 1].map((weight) => Math.floor((colour - 16) / weight) % 6);
    return steps.map((step) => (step ? 55 + 40 * step : 0));
  };

  const luminance = (rgb) => {
    const [red, green, blue] = rgb.map((byte) => (byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };

  const contrast = (one, other) => {
    const ratio = (luminance(one) + 0.05) / (luminance(other) + 0.05);
    return Math.max(ratio, 1 / ratio);
  };

  const mixed = (one, other, share) => one.map((byte, place) => Math.round(byte + share * (other[place] - byte)));

  // Moves a colour towards black or white until it stands out, since its author may have expected another background.
  const legible = (colour, background) => {
    const extreme = luminance(background) > 0.18 ? [0, 0, 0] : [255, 255, 255];
    for (let share = 0; share < 1; share += 0.1) {
      const candidate = mixed(colour, extreme, share);
      if (contrast(candidate, background) >= LEAST_CONTRAST) return candidate;
    }
    return extreme;
  };

  return ({ text, style }) => {
    if (style === Terminal.PLAIN) return new Text(text);
    let colour = rgbOf(style.colour) ?? TEXT;
    let background = rgbOf(style.background) ?? BACKGROUND;
    if (style.inverse) [colour, background] = [background, colour];
    if (style.faint) colour = mixed(colour, background, 0.35);
    const span = document.createElement("span");
    span.textContent = text;
    span.style.color = `rgb(${legible(colour, background)})`;
    if (background !== BACKGROUND) span.style.backgroundColor = `rgb(${background})`;
    for (const name of ["bold", "italic", "underline", "struck"]) if (style[name]) span.classList.add(name);
    return span;
  };
})();
