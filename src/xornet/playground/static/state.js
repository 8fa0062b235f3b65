// The settings, which live in the URL, and the lessons, which are just settings with a few words.

export const DEFAULTS = {
  data: "table", table: "0110", points: [], columns: [], classes: 2, noise: 0, split: 50, features: ["x", "y"],
  hidden: [2], activation: "tanh", precision: "float", optimizer: "adam", rate: 0.03, batch: 10,
  penalty: "none", strength: 0.001, seed: 1, weights: [], speed: 60, view: "regions", lesson: "xor",
};

export const LESSONS = {
  xor: {
    title: "XOR",
    text: "Press Play. Each hidden neuron draws one line, and the output combines the two. Click a line or a neuron to edit its weights.",
    settings: {},
  },
  single: {
    title: "One neuron fails",
    text: "With no hidden layer the network is a single line. Press Play, then change a target to make it OR or AND.",
    settings: { hidden: [] },
  },
  wired: {
    title: "OR + NAND",
    text: "These weights were set by hand: the upper neuron is OR, the lower NAND, and the output is their AND. Look at the hidden space.",
    settings: { activation: "sigmoid", weights: [[[-10, 30], [20, -20], [20, -20]], [[-30], [20], [20]]] },
  },
  stuck: {
    title: "Stuck at 0.5",
    text: "Press Play. From these weights neither line ever parts the two rows with A = 1, so both end at 0.5. Then try another seed.",
    settings: { optimizer: "sgd", rate: 0.3, speed: 500, weights: [[[-1, -1], [6, 6], [2, -2]], [[0], [1], [-1]]] },
  },
  dead: {
    title: "Dead ReLU",
    text: "Press Play. The upper ReLU gives 0 on all four rows, so it gets no gradient. Raise its bias to bring it back.",
    settings: { activation: "relu", weights: [[[-3, 0.2], [1, 1], [1, 0.8]], [[0], [-1], [1]]] },
  },
  binary: {
    title: "Going binary",
    text: "The middle weights are one bit each, and the neurons give only ±1. Press Play, then switch the precision and compare the bytes.",
    settings: { data: "moons", noise: 10, hidden: [20, 20], precision: "xnor", rate: 0.01, batch: 100 },
  },
};

export function fromUrl() {
  const state = structuredClone(DEFAULTS);
  for (const [name, text] of new URLSearchParams(location.hash.slice(1))) {
    if (!Object.hasOwn(DEFAULTS, name)) continue;
    try {
      const value = typeof DEFAULTS[name] === "string" ? text : JSON.parse(text);
      if (value?.constructor === DEFAULTS[name].constructor) state[name] = value;
    } catch {
      // A damaged setting keeps its default.
    }
  }
  return state;
}

export function toUrl(state) {
  const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const changed = Object.keys(DEFAULTS).filter((name) => name === "seed" || spelled(state[name]) !== spelled(DEFAULTS[name]));
  const pairs = changed.map((name) => `${name}=${encodeURI(spelled(state[name])).replaceAll("%5B", "[").replaceAll("%5D", "]")}`);
  history.replaceState(null, "", `#${pairs.join("&")}`);
}

/** What the server needs to know. */
export function configOf({ speed, view, lesson, ...config }) {
  return config;
}
