// The conversation, over the chat-completions API.
import { events, request } from "./api.js";
import { byId, element, update } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

const messages = byId("messages");
const input = byId("message");
let history = [];
let stopper = null; // While a reply is coming.

// Follows the end of the conversation, unless the user has scrolled away from it.
function keepingInView(change) {
  const isAtEnd = messages.scrollHeight - messages.scrollTop - messages.clientHeight < 48;
  change();
  if (isAtEnd) messages.scrollTop = messages.scrollHeight;
}

class Reply {
  content = "";
  reasoning = "";
  #pieces = 0;
  #firstAt = null;
  #lastAt = null;
  #usage = null;
  #ending = null;
  #isDrawDue = false;
  #thoughts = element("div");
  #fold = element("details", { class: "reasoning", hidden: "" }, element("summary", {}, "Reasoning"), this.#thoughts);
  #text = element("div", { class: "text" });
  #figures = element("small", {}, "Reading…");
  view = element("article", { class: "assistant", "aria-busy": true }, this.#fold, this.#text, this.#figures);

  take(event) {
    if (event.error) throw new Error(event.error.message);
    this.#usage = event.usage ?? this.#usage;
    const { delta = {}, finish_reason: reason } = event.choices?.[0] ?? {};
    if (reason === "length") this.#ending = "reached the length limit";
    if (!delta.content && !delta.reasoning_content) return;
    this.content += delta.content ?? "";
    this.reasoning += delta.reasoning_content ?? "";
    this.#pieces++;
    this.#lastAt = performance.now();
    this.#firstAt ??= this.#lastAt;
    if (!this.#isDrawDue) setTimeout(() => this.#draw(), 40);
    this.#isDrawDue = true;
  }

  end(error) {
    if (error?.name === "AbortError") this.#ending = "stopped";
    else if (error) keepingInView(() => this.view.append(element("p", { class: "error", role: "alert" }, error.message)));
    this.view.removeAttribute("aria-busy");
    this.#draw();
  }

  // Until the server gives its count, a piece is taken for a token.
  #draw() {
    this.#isDrawDue = false;
    const tokens = this.#usage?.completion_tokens ?? this.#pieces;
    const seconds = (this.#lastAt - this.#firstAt) / 1000;
    const cached = this.#usage?.prompt_tokens_details?.cached_tokens;
    const figures = [
      tokens && `${tokens} tokens`,
      seconds > 0 && `${((tokens - 1) / seconds).toFixed(1)} tokens/s`,
      cached && `${cached} of ${this.#usage.prompt_tokens} prompt tokens were cached`,
      this.#ending,
    ];
    keepingInView(() => {
      this.#fold.hidden = this.reasoning.trim() === "";
      this.#thoughts.textContent = this.reasoning.trim();
      update(this.#text, renderMarkdown(this.content));
      this.#figures.textContent = figures.filter(Boolean).join(" · ");
    });
  }
}

function setStopper(next) {
  stopper = next;
  const hadFocus = [byId("stop"), byId("send")].includes(document.activeElement);
  byId("stop").hidden = !stopper;
  byId("send").hidden = Boolean(stopper);
  if (hadFocus) input.focus();
}

async function send(content) {
  const earlier = history;
  const asked = { role: "user", content };
  const reply = new Reply();
  const body = JSON.stringify({ messages: [...earlier, asked], stream: true, stream_options: { include_usage: true } });
  byId("welcome").hidden = true;
  messages.append(element("article", { class: "user" }, content), reply.view);
  messages.scrollTop = messages.scrollHeight;
  setStopper(new AbortController());
  try {
    const response = await request("v1/chat/completions", () => ({ method: "POST", body, signal: stopper.signal }));
    for await (const event of events(response)) reply.take(event);
    reply.end();
    byId("announcement").textContent = reply.content;
  } catch (error) {
    reply.end(error);
  }
  setStopper(null);
  if (history !== earlier) return; // A new chat has begun meanwhile.
  if (reply.content || reply.reasoning) {
    history = [...earlier, asked, { role: "assistant", content: reply.content, reasoning_content: reply.reasoning || undefined }];
  } else {
    input.value ||= content; // Nothing came of it, so it can be sent again.
  }
}

// The clipboard is closed to a page that comes over plain HTTP from another machine.
async function copyCode(button) {
  const code = button.closest("figure").querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    getSelection().selectAllChildren(code);
    if (!document.execCommand("copy")) return;
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

export function startChat() {
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const content = input.value;
    if (stopper || content.trim() === "") return;
    input.value = "";
    send(content);
  };
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
  byId("stop").onclick = () => stopper?.abort();
  addEventListener("keydown", (event) => event.key === "Escape" && stopper?.abort());
  byId("reset").onclick = () => {
    stopper?.abort();
    history = [];
    byId("welcome").hidden = false;
    messages.replaceChildren(byId("welcome"));
    input.focus();
  };
  messages.addEventListener("click", (event) => event.target.matches("button.copy") && copyCode(event.target));
}
