// All that is shown follows from the address: #name=NAME&axes=ROW,COLUMN&at=I,J,K&colormap=MAP.
// What the server says becomes text nodes, and never markup.
import { chooseSlices, defaultAxes, drawLine, isNumeric } from "./picture.js";

const COLORMAPS = ["viridis", "gray", "magma", "coolwarm"];

const $ = (id) => document.getElementById(id);
const pathOf = (name) => name.split("/").map(encodeURIComponent).join("/");
const folderOf = (name) => name.slice(0, name.lastIndexOf("/") + 1);
const shapeText = (shape) => `(${shape.join(", ")}${shape.length === 1 ? "," : ""})`;

let visit = new AbortController();
let drawing = new AbortController();
let listedFolder = null;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const linkTo = (name, text) => make("a", { href: `#${new URLSearchParams({ name })}` }, text);

function fillList(list, pairs) {
  list.replaceChildren(...pairs.flatMap(([term, value]) => [make("dt", {}, term), make("dd", {}, value)]));
}

async function get(url, signal) {
  const token = sessionStorage.getItem("token");
  const reply = await fetch(url, { signal, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    $("login").hidden = false;
    $("token").focus();
  }
  throw new Error((await reply.json().catch(() => ({}))).message ?? reply.statusText);
}

const getJson = async (url, signal) => (await get(url, signal)).json();

function report(error) {
  if (error.name === "AbortError") return;
  $("error").textContent = error.message;
  $("error").hidden = false;
}

function showAttributes(attributes) {
  const pairs = Object.entries(attributes);
  fillList($("attributes"), pairs.map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)]));
  $("labels").hidden = pairs.length === 0;
}

// Returns the folder's attributes.
async function listFolder(folder, signal, page = "") {
  const listing = await getJson(`browse/${pathOf(folder)}?page=${page}`, signal);
  const row = (label, note) => make("li", {}, label, make("small", {}, note));
  const link = (name) => linkTo(name, name.slice(folder.length));
  if (!page) $("entries").replaceChildren();
  listedFolder = folder;
  $("entries").append(
    ...listing.folders.map((name) => row(link(name), "")),
    ...listing.tensors.map(({ name, dtype, shape }) => row(link(name), `${dtype} ${shapeText(shape)}`)),
    ...listing.problems.map(({ name, message }) => row(name.slice(folder.length), message)),
  );
  $("more").hidden = !listing.next_page;
  $("more").onclick = () => listFolder(folder, visit.signal, listing.next_page).catch(report);
  if ($("entries").childElementCount === 0) {
    if (listing.next_page) await listFolder(folder, signal, listing.next_page);
    else $("entries").append(row("", "There is nothing here."));
  }
  return listing.attrs;
}

class TensorView {
  constructor(tensor, address) {
    const numbers = (key) => address.get(key)?.split(",").filter(Boolean).map(Number);
    const isAxis = (axis, i, all) => tensor.shape[axis] > 0 && all.indexOf(axis) === i;
    const clamp = (at, length) => Math.max(0, Math.min(Math.floor(at) || 0, length - 1));
    this.tensor = tensor;
    this.axes = (numbers("axes") ?? defaultAxes(tensor)).filter(isAxis).slice(0, isNumeric(tensor) ? 2 : 1);
    this.at = tensor.shape.map((length, axis) => clamp(numbers("at")?.[axis] ?? (isNumeric(tensor) ? length / 2 : 0), length));
    this.colormap = COLORMAPS.find((name) => name === address.get("colormap")) ?? COLORMAPS[0];
    this.decoding = tensor.decoded_dtype ? ".decode()" : "";
  }

  nameOfAxis(axis) {
    return this.tensor.dims[axis] || `axis ${axis}`;
  }

  urlOf(view, options) {
    return `slice/${pathOf(this.tensor.name)}?${new URLSearchParams({ view, ...options })}`;
  }

  async valuesOf(view, signal) {
    return (await getJson(this.urlOf(view, { format: "json" }), signal)).data;
  }

  show() {
    const { name, dtype, shape, dims, chunks, decoded_dtype, attrs } = this.tensor;
    $("title").textContent = name;
    $("outline").textContent = [
      `${dtype} ${shapeText(shape)}`,
      dims.some(Boolean) && `dimensions ${dims.join(", ")}`,
      chunks.length && `chunks ${shapeText(chunks)}`,
      decoded_dtype && `shown decoded, as ${decoded_dtype}`,
    ].filter(Boolean).join(" · ");
    showAttributes(attrs);
    for (const id of ["controls", "drawing", "caption", "summary", "forms"]) $(id).replaceChildren();
    $("tensor").hidden = false;
    $("summarize").hidden = !this.hasFigures() || shape.includes(0);
    $("summarize").onclick = () => this.summarize().catch(report);
    if (shape.includes(0)) return $("caption").append("It has no elements.");
    this.showControls();
    return this.draw();
  }

  showControls() {
    const { shape } = this.tensor;
    const choice = (id, label, options, value, change) => {
      const select = make("select", { id }, ...options.map(([key, text]) => make("option", { value: key }, text)));
      select.value = value;
      select.onchange = () => {
        change(select.value);
        this.showControls();
        $(id).focus();
        this.draw().catch(report);
      };
      return make("label", {}, label, select);
    };
    const slider = (axis) => {
      const shown = make("output", {}, this.at[axis]);
      const input = make("input", { type: "range", min: 0, max: shape[axis] - 1, value: this.at[axis] });
      input.oninput = () => {
        shown.value = this.at[axis] = input.valueAsNumber;
        this.draw().catch(report);
      };
      return make("label", {}, this.nameOfAxis(axis), input, shown);
    };
    const long = [...shape.keys()].filter((axis) => shape[axis] > 1);
    const named = (axes) => axes.map((axis) => [axis, this.nameOfAxis(axis)]);
    const [across, down] = this.axes.toReversed();
    const setAxes = (...axes) => (this.axes = [...new Set(axes.filter((axis) => (axis ?? "") !== "").map(Number))]);
    const controls = long.filter((axis) => !this.axes.includes(axis)).map(slider);
    if (long.length > 1 && isNumeric(this.tensor)) {
      const others = [["", "none: a line"], ...named(long.filter((axis) => axis !== across))];
      controls.push(
        choice("across", "Across", named(long), across, (axis) => setAxes(Number(axis) === down ? across : down, axis)),
        choice("down", "Down", others, down ?? "", (axis) => setAxes(axis, across)),
      );
    }
    if (this.axes.length === 2) {
      controls.push(choice("colormap", "Colours", COLORMAPS.map((name) => [name, name]), this.colormap, (name) => (this.colormap = name)));
    }
    $("controls").replaceChildren(...controls);
  }

  // Returns the text of the view that is drawn, and whether that leaves out some of the plane.
  chooseView() {
    const { shape } = this.tensor;
    const terms = this.at.map(String);
    chooseSlices(this.tensor, this.axes).forEach(({ start, stop, step }, i) => {
      const axis = this.axes[i];
      terms[axis] = `${start || ""}:${stop < shape[axis] ? stop : ""}${step > 1 ? `:${step}` : ""}`;
    });
    const view = `${this.decoding}[${terms.join(", ") || "..."}]${this.axes[0] > this.axes[1] ? ".T" : ""}`;
    return { view, isPart: this.axes.some((axis) => terms[axis] !== ":") };
  }

  async draw() {
    drawing.abort();
    const { signal } = (drawing = new AbortController());
    const { view, isPart } = this.chooseView();
    const state = { name: this.tensor.name, axes: this.axes, at: this.at, colormap: this.colormap };
    history.replaceState(null, "", `#${new URLSearchParams(state)}`);
    this.showForms(view);
    const drawn = this.axes.length === 2 ? await this.pictureOf(view, signal) : await this.valuesOf(view, signal);
    signal.throwIfAborted();
    const isLine = this.axes.length === 1 && isNumeric(this.tensor);
    const asText = () => make("pre", {}, (this.axes.length ? drawn : [drawn]).map((value) => JSON.stringify(value)).join("\n"));
    $("error").hidden = true;
    $("drawing").replaceChildren(drawn instanceof Image ? drawn : isLine ? drawLine(drawn) : asText());
    const figures = this.hasFigures() && this.axes.length ? `: ${await this.figuresOf(view, signal)}` : "";
    $("caption").textContent = `${isPart ? "A sample, " : ""}${view}${figures}`;
  }

  async pictureOf(view, signal) {
    const reply = await get(this.urlOf(view, { format: "png", colormap: this.colormap }), signal);
    const picture = make("img", { alt: `The plane ${view}`, src: URL.createObjectURL(await reply.blob()) });
    await picture.decode().finally(() => URL.revokeObjectURL(picture.src));
    picture.width = picture.naturalWidth * Math.max(1, Math.floor(Math.min(720 / picture.naturalWidth, 480 / picture.naturalHeight)));
    return picture;
  }

  hasFigures() {
    return isNumeric(this.tensor) && !this.tensor.dtype.startsWith("complex");
  }

  async figuresOf(view, signal) {
    const names = ["min", "max", "mean"];
    const values = await Promise.all(names.map((name) => this.valuesOf(`${view}.nan${name}()`, signal)));
    const text = (value) => (Number.isFinite(value) && !Number.isInteger(value) ? +value.toPrecision(6) : (value ?? "NaN"));
    return names.map((name, i) => `${name} ${text(values[i])}`).join(", ");
  }

  async summarize() {
    $("summary").textContent = "Reading all of it…";
    $("summary").textContent = await this.figuresOf(this.decoding, visit.signal);
  }

  showForms(view) {
    const { name } = this.tensor;
    const absolute = (url) => new URL(url, location).href;
    const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
    fillList($("forms"), [
      ["Python", `client[${JSON.stringify(name)}]${view.replace("[", ".lazy[")}.read()`],
      ["Shell", `tensorslice slice -o part.npy -- ${quoted(name)} ${quoted(view)}`],
      ["HTTP", absolute(this.urlOf(view))],
      ["Zarr", absolute(`zarr/v3/${pathOf(name)}`)],
    ]);
  }
}

async function follow() {
  visit.abort();
  drawing.abort();
  const { signal } = (visit = new AbortController());
  const address = new URLSearchParams(location.hash.slice(1));
  const name = address.get("name") ?? "";
  const folder = folderOf(name);
  const parts = folder.split("/").slice(0, -1);
  const crumbs = parts.flatMap((part, i) => [" / ", linkTo(`${parts.slice(0, i + 1).join("/")}/`, part)]);
  $("path").replaceChildren(linkTo("", "tensorslice"), ...crumbs);
  document.title = name ? `${name} · tensorslice` : "tensorslice";
  $("error").hidden = $("login").hidden = $("tensor").hidden = $("labels").hidden = true;
  if (name === folder) {
    showAttributes(await listFolder(folder, signal));
    return $("entries").querySelector("a")?.focus();
  }
  if (listedFolder !== folder) listFolder(folder, signal).catch(report);
  const shown = new TensorView(await getJson(`browse/${pathOf(name)}`, signal), address).show();
  $("title").focus();
  await shown;
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  follow().catch(report);
};
addEventListener("hashchange", () => follow().catch(report));
follow().catch(report);
