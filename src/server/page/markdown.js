// The Markdown that chat models write, as elements. HTML in it stays text, and an image is only a link.
import { element } from "./dom.js";

// A span has a bounded length, so that a flood of openers takes time in proportion to its size.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,500}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^\][]{1,300})\]\((?<url>https?:\/\/[^\s()]{1,2000})\)/,
    /\*\*(?=\S)(?<strong>.{1,500}?)(?<=\S)\*\*(?!\*)/,
    /~~(?=\S)(?<del>.{1,500}?)(?<=\S)~~/,
    /(?<![\w*])(?<mark>[*_])(?=[^\s*_])(?<em>.{1,500}?)(?<=\S)\k<mark>(?![\w*])/,
  ].map((pattern) => pattern.source).join("|"),
  "gs",
);
const FENCE = /^ {0,3}(`{3,}|~{3,}) *([^\s`]*)/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])( *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const MOST_DEPTH = 12;

function inline(text) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const { escaped, code, label, url, ...styles } = match.groups;
    parts.push(text.slice(end, match.index));
    end = match.index + match[0].length;
    const style = ["strong", "del", "em"].find((name) => styles[name]);
    if (style) parts.push(element(style, {}, inline(styles[style])));
    else if (url) parts.push(element("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, label));
    else parts.push(escaped ?? element("code", {}, code));
  }
  return [...parts, text.slice(end)];
}

class Blocks {
  constructor(lines, depth) {
    Object.assign(this, { lines, depth, next: 0 });
  }

  get line() {
    return this.lines[this.next];
  }

  takeWhile(belongs) {
    const first = this.next;
    while (this.next < this.lines.length && belongs(this.line)) this.next++;
    return this.lines.slice(first, this.next);
  }

  all() {
    const blocks = [];
    for (this.takeWhile(isBlank); this.next < this.lines.length; this.takeWhile(isBlank)) {
      blocks.push((this.opening() ?? this.paragraph).call(this));
    }
    return blocks;
  }

  // The method for the block that begins here, unless it is a paragraph.
  opening() {
    const canNest = this.depth < MOST_DEPTH;
    if (FENCE.test(this.line)) return this.code;
    if (HEADING.test(this.line)) return this.heading;
    if (this.line.length < 200 && RULE.test(this.line)) return this.rule;
    if (canNest && QUOTE.test(this.line)) return this.quote;
    if (canNest && ITEM.test(this.line)) return this.list;
    if (this.line.includes("|") && isTableRule(this.lines[this.next + 1] ?? "")) return this.table;
    return null;
  }

  paragraph() {
    return element("p", {}, inline(this.takeWhile((line) => !isBlank(line) && !this.opening()).join("\n")));
  }

  // One that is still being written runs to the end.
  code() {
    const [, fence, language] = FENCE.exec(this.lines[this.next++]);
    const lines = this.takeWhile((line) => !(line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim())));
    this.next++;
    const copy = element("button", { type: "button", class: "copy" }, "Copy");
    const text = element("pre", { tabindex: 0 }, element("code", {}, lines.join("\n")));
    return element("figure", {}, element("figcaption", {}, element("span", {}, language), copy), text);
  }

  // The page's own headings take the first two levels.
  heading() {
    const [, marks, text] = HEADING.exec(this.lines[this.next++]);
    return element(`h${Math.min(marks.length + 2, 6)}`, {}, inline(text));
  }

  rule() {
    this.next++;
    return element("hr");
  }

  quote() {
    const lines = this.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
    return element("blockquote", {}, new Blocks(lines, this.depth + 1).all());
  }

  list() {
    const start = ITEM.exec(this.line)[1];
    const items = [];
    for (let match; (match = ITEM.exec(this.line ?? "")) && !match[1] === !start; ) {
      const first = this.lines[this.next++].slice(match[0].length);
      const margin = " ".repeat(match[0].search(/\S/) + 2);
      const indent = new RegExp(`^ {1,${match[0].length}}`);
      const rest = this.takeWhile((line) => isBlank(line) || line.startsWith(margin));
      items.push(element("li", {}, new Blocks([first, ...rest.map((line) => line.replace(indent, ""))], this.depth + 1).all()));
    }
    return start ? element("ol", { start }, items) : element("ul", {}, items);
  }

  table() {
    const [head, , ...body] = this.takeWhile((line) => line.includes("|"));
    const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    const row = (line, kind) => element("tr", {}, cells(line).map((cell) => element(kind, {}, inline(cell.trim()))));
    return element("table", {}, row(head, "th"), body.map((line) => row(line, "td")));
  }
}

const isBlank = (line) => line.trim() === "";
const isTableRule = (line) => line.includes("|") && line.includes("-") && !/[^\s|:-]/.test(line);

export const renderMarkdown = (text) => new Blocks(text.split(/\r?\n/), 0).all();
