import { startChat } from "./chat.js";
import { watchCluster } from "./cluster.js";
import { byId, remembered } from "./dom.js";

// It follows the system until the user chooses.
function startTheme() {
  const chosen = remembered("localStorage", "yoke.theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (chosen.get() ? chosen.get() === "dark" : system.matches);
  const show = () => {
    if (chosen.get()) document.documentElement.dataset.theme = chosen.get();
    byId("theme").textContent = isDark() ? "Light" : "Dark";
  };
  byId("theme").onclick = () => {
    chosen.set(isDark() ? "light" : "dark");
    show();
  };
  system.onchange = show;
  show();
}

// A narrow screen has room for one of the two.
function startViews() {
  const buttons = document.querySelectorAll("nav button");
  for (const button of buttons) {
    button.onclick = () => {
      document.body.dataset.view = button.dataset.view;
      for (const each of buttons) each.setAttribute("aria-pressed", each === button);
    };
  }
}

startTheme();
startViews();
startChat();
watchCluster();
