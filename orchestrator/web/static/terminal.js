// Works out what a terminal would show for some output. The result is only text, in runs that each have one style.
"use strict";

class Terminal {
  static PLAIN = Object.freeze({});
  // In turn: text; a control sequence; a title or link, another escape, or one that is cut off; a control character.
  static #TOKEN = /([^\x00-\x08\x0a-\x1f\x7f]+)|\x1b\[([0-?]*)[ -/]*([@-~])|\x1b(?:[\]PX^_][^\x07\x1b\n]*\x07?|\[[0-?]*$|[ -/]*[0-~])|[^]/g;
  static #WIDTH = 250; // how far right the cursor can be sent, so that a few bytes cannot make a huge line
  static #SWITCHES = {
    1: { bold: true }, 2: { faint: true }, 3: { italic: true }, 4: { underline: true }, 7: { inverse: true },
    9: { struck: true }, 22: { bold: false, faint: false }, 23: { italic: false }, 24: { underline: false },
    27: { inverse: false }, 29: { struck: false }, 39: { colour: undefined }, 49: { background: undefined },
  };

  #lines = [[]]; // each is a list of cells, which have a character and a style
  #row = 0;
  #column = 0;

  // A style's colours are numbers in the palette of 256, or lists of red, green and blue.
  constructor(style = Terminal.PLAIN) {
    this.style = style;
  }

  get lineCount() {
    return this.#lines.length;
  }

  write(output) {
    for (const [token, text, parameters, command] of output.matchAll(Terminal.#TOKEN)) {
      if (text) this.#print(text);
      else if (command) this.#obey(command, parameters);
      else if (token === "\n") this.#moveTo(this.#row + 1, 0);
      else if (token === "\r") this.#column = 0;
      else if (token === "\b") this.#moveTo(this.#row, this.#column - 1);
    }
  }

  eraseLine() {
    this.#lines[this.#row] = [];
  }

  runs() {
    const runs = [];
    const add = ({ character, style }) => {
      if (runs.at(-1)?.style === style) runs.at(-1).text += character;
      else runs.push({ text: character, style });
    };
    for (const [row, line] of this.#lines.entries()) {
      if (row) add({ character: "\n", style: Terminal.PLAIN });
      for (const cell of line) add(cell ?? { character: " ", style: Terminal.PLAIN });
    }
    return runs;
  }

  #print(text) {
    const line = this.#lines[this.#row];
    for (const character of text) line[this.#column++] = { character, style: this.style };
  }

  #moveTo(row, column) {
    this.#row = Math.max(Math.min(row, this.#lines.length), 0);
    this.#lines[this.#row] ??= [];
    this.#column = Math.max(Math.min(column, Math.max(this.#lines[this.#row].length, Terminal.#WIDTH)), 0);
  }

  // Whatever would clear or address the whole screen is ignored, since a log must not hide what came before.
  #obey(command, parameters) {
    if (/[<=>?]/.test(parameters)) return;
    const number = Number.parseInt(parameters) || 0;
    const count = number || 1;
    const lowest = this.#lines.length - 1;
    if (command === "m") this.#setStyle(parameters);
    else if (command === "A") this.#moveTo(this.#row - count, this.#column);
    else if (command === "B") this.#moveTo(Math.min(this.#row + count, lowest), this.#column);
    else if (command === "C") this.#moveTo(this.#row, this.#column + count);
    else if (command === "D") this.#moveTo(this.#row, this.#column - count);
    else if (command === "E") this.#moveTo(Math.min(this.#row + count, lowest), 0);
    else if (command === "F") this.#moveTo(this.#row - count, 0);
    else if (command === "G") this.#moveTo(this.#row, count - 1);
    else if (command === "K") this.#eraseInLine(number);
  }

  #eraseInLine(part) {
    const line = this.#lines[this.#row];
    if (part === 0) line.splice(this.#column);
    else if (part === 1) line.fill(undefined, 0, this.#column + 1);
    else this.eraseLine();
  }

  #setStyle(parameters) {
    const groups = parameters.split(";");
    let style = this.style;
    while (groups.length) {
      const [code, ...details] = groups.shift().split(":").map(Number);
      if (code === 0) style = Terminal.PLAIN;
      else style = { ...style, ...Terminal.#changeFor(code, details, groups) };
    }
    this.style = style;
  }

  // A colour's numbers follow its code after colons, as `details`, or after semicolons, and are then taken from `rest`.
  static #changeFor(code, details, rest) {
    if (code === 38 || code === 48 || code === 58) {
      const [mode, ...numbers] = details.length ? details : rest.splice(0, rest[0] === "2" ? 4 : 2).map(Number);
      const bytes = numbers.slice(-3).map((number) => Math.min(number, 255));
      const colour = mode === 2 && bytes.length === 3 ? bytes : bytes[0];
      return { 38: { colour }, 48: { background: colour } }[code];
    }
    if (code === 4 && details[0] === 0) return { underline: false };
    if (code >= 30 && code <= 37) return { colour: code - 30 };
    if (code >= 40 && code <= 47) return { background: code - 40 };
    if (code >= 90 && code <= 97) return { colour: code - 90 + 8 };
    if (code >= 100 && code <= 107) return { background: code - 100 + 8 };
    return Terminal.#SWITCHES[code];
  }
}
