// The picture of the cluster, drawn from /v1/cluster once a second.
import { request } from "./api.js";
import { byId, element, shape, update } from "./dom.js";

const PERIOD_MS = 1000;
const PATIENCE_MS = 5000;
const UNKNOWN = "–";

function bytes(count) {
  if (count === null) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : UNKNOWN);
const layers = ([first, end]) => (end - first === 1 ? `${first}` : `${first}–${end - 1}`);
const figure = (name, value, title = "") => element("div", { title }, element("dt", {}, name), element("dd", {}, value));
const total = (values) => values.reduce((sum, value) => sum + value, 0);

// A meter of a whole machine includes what its other sensors measure.
function watts(sensors) {
  const whole = sensors.filter((sensor) => sensor.whole_machine);
  return total((whole.length ? whole : sensors).map((sensor) => sensor.watts));
}

// `rate` gives how fast a counter of the description has grown since the last one.
function drawActivity({ activity }, rate) {
  update(byId("activity"), [
    figure("Tokens/s", rate((each) => each.activity.generated_tokens).toFixed(1)),
    figure("Running", activity.running_requests),
    figure("Queued", activity.queued_requests),
    figure("Cache hits", percent(activity.cached_tokens, activity.prompt_tokens), "Of all prompt tokens so far"),
    figure("Cache in use", percent(activity.cache_used_tokens, activity.cache_capacity_tokens)),
    figure("Right guesses", percent(activity.accepted_tokens, activity.guessed_tokens), "Of speculation"),
  ]);
}

function drawNode(node, index, rate) {
  const state = element("span", { class: `state ${node.state}` }, node.state);
  const title = element("h3", {}, `Node ${index}`, element("small", {}, `${node.host} · ${node.device}`), state);
  if (node.reason) return element("li", {}, title, element("p", { class: "error" }, node.reason));
  if (node.state === "unused") return element("li", {}, title);
  const covered = node.power.map((sensor) => sensor.covers).join("; ");
  const figures = [
    figure("Weights", bytes(node.weight_bytes)),
    figure("Memory", bytes(node.memory_bytes), "Resident in its process"),
    node.device_memory_bytes && figure("GPU memory", bytes(node.device_memory_bytes)),
    figure("Sending", `${bytes(Math.round(rate((each) => each.nodes[index]?.bytes_sent)))}/s`),
    figure("Power", node.power.length ? `${watts(node.power).toFixed(0)} W` : "no sensor", covered),
  ];
  return element("li", {}, title, element("dl", {}, figures));
}

// Stages side by side, as wide as their layers. Within one, each node is as tall as its share.
function drawLayers({ plan, nodes }) {
  const sized = (node, weight) => ((node.style.flexGrow = weight), node);
  const stages = plan.stages.map((stage) => {
    const whole = total(stage.nodes.map((index) => nodes[index].share));
    const parts = stage.nodes.map((index) => {
      const share = nodes[index].share;
      const label = stage.nodes.length === 1 ? `Node ${index}` : `Node ${index}, ${percent(share, whole)}`;
      return sized(element("span", {}, label), (100 * share) / whole);
    });
    const heading = element("small", {}, `Layers ${layers(stage.layers)}`);
    return sized(element("div", {}, heading, parts), stage.layers[1] - stage.layers[0]);
  });
  update(byId("layers"), stages);
}

function drawTopology({ nodes, links }) {
  const radius = Math.min(16, 130 / nodes.length);
  const places = nodes.map((_, index) => {
    const angle = (2 * Math.PI * index) / nodes.length;
    return nodes.length === 1 ? [100, 60] : [100 - 78 * Math.cos(angle), 60 - 42 * Math.sin(angle)];
  });
  const lines = links.flatMap(({ nodes: [from, to], cables }) => {
    const [[x1, y1], [x2, y2]] = [places[from], places[to]];
    const length = Math.hypot(x2 - x1, y2 - y1);
    return cables.map((_, index) => {
      const aside = (5 * (index - (cables.length - 1) / 2)) / length;
      return shape("line", { x1, y1, x2, y2, transform: `translate(${(y1 - y2) * aside} ${(x2 - x1) * aside})` });
    });
  });
  const marks = places.map(([x, y], index) =>
    shape("g", { class: `state ${nodes[index].state}` }, shape("circle", { cx: x, cy: y, r: radius }), shape("text", { x, y }, index)),
  );
  update(byId("topology"), [...lines, ...marks]);
}

function describeCable({ transport, devices, latency_s: latency, bytes_per_s: speed }) {
  if (transport === "shm") return "shared memory";
  const figures = [latency && `${(latency * 1e6).toFixed(0)} µs`, speed && `${((speed * 8) / 1e9).toFixed(2)} Gbit/s`];
  return [`${transport.toUpperCase()} ${devices.join(" to ")}`, ...figures.filter(Boolean)].join(", ");
}

function drawCables({ links }) {
  const describe = ({ cables, relays }) => cables.map(describeCable).join("; ") || `through node ${relays.join(", ")}`;
  update(byId("cables"), links.map((link) => element("li", {}, `${link.nodes.join(" – ")}: ${describe(link)}`)));
}

function drawFaults({ faults }) {
  const time = (stamp) => element("time", { datetime: stamp }, new Date(stamp).toLocaleTimeString());
  update(byId("faults"), faults.map((fault) => element("li", {}, time(fault.time), fault.message)));
}

function drawHealth(status) {
  byId("health").className = `state ${status}`;
  update(byId("health"), [new Text(status)]);
  byId("cluster").classList.toggle("stale", status === "unreachable");
}

function draw(now, before) {
  // Counters start again after a fault.
  const rate = (read) => (before ? Math.max((read(now) - read(before)) / (now.at - before.at), 0) || 0 : 0);
  document.title = `${now.model} · yoke`;
  update(byId("model"), [new Text(now.model)]);
  drawHealth(now.status);
  drawActivity(now, rate);
  update(byId("nodes"), now.nodes.map((node, index) => drawNode(node, index, rate)));
  for (const part of [drawLayers, drawTopology, drawCables, drawFaults]) part(now);
}

async function describeCluster() {
  try {
    const response = await request("v1/cluster", () => ({ signal: AbortSignal.timeout(PATIENCE_MS) }));
    return { ...(await response.json()), at: performance.now() / 1000 };
  } catch {
    return null;
  }
}

export async function watchCluster() {
  for (let before = null; ; await new Promise((resolve) => setTimeout(resolve, PERIOD_MS))) {
    if (document.hidden && before) continue;
    const now = await describeCluster();
    now ? draw(now, before) : drawHealth("unreachable");
    before = now;
  }
}
