// Requests to the server. When it wants a key, they wait until the user has given one.
import { byId, remembered } from "./dom.js";

const key = remembered("sessionStorage", "yoke.key");
let question = null;

function askForKey() {
  const dialog = byId("key-dialog");
  question ??= new Promise((resolve) => {
    byId("key-problem").textContent = key.get() ? "That is not the server's key." : "";
    dialog.onclose = () => question && dialog.showModal(); // Nothing works without it.
    dialog.onsubmit = (event) => {
      event.preventDefault();
      key.set(byId("key").value.trim().replace(/[^!-~]/g, "?")); // A header holds only ASCII, and so does a key.
      byId("key").value = "";
      question = null;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return question;
}

// `options` gives those of fetch(), anew for each try.
export async function request(path, options) {
  for (;;) {
    const sent = key.get();
    const headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(path, { ...options(), headers });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => ({}));
      throw new Error(body.error?.message ?? `The server answered with status ${response.status}.`);
    }
    if (sent === key.get()) await askForKey();
  }
}

// The data of each server-sent event.
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  }
  throw new Error("The connection ended before the reply did.");
}
