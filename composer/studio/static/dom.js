// Views are plain descriptions, and `render` brings the page in line with them. Elements are kept, and so are focus
// and half-typed text. A string only ever becomes a text node or an attribute, so users' text cannot become markup.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = new Set(["value", "checked"]);

/** h("button.primary", {onclick}, "Save"). `key` names an element among its siblings; `shown` is called with it. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (props?.constructor !== Object || props.tag) [props, children] = [{}, [props, ...children]];
  const states = Object.keys(props.class ?? {}).filter((name) => props.class[name]);
  const all = { ...props, class: [...classes, ...states].join(" ") || null };
  return { tag: tag || "div", identity: `${selector}/${props.key ?? ""}`, props: all, children };
}

export function render(parent, views) {
  const wanted = views.flat(Infinity).filter(Boolean);
  const spare = Map.groupBy(parent.childNodes, (node) => node.identity);
  const nodes = wanted.map((view) => spare.get(view.identity)?.shift() ?? create(parent, view));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    update(node, wanted[index]);
  });
}

/** A handler's result is dropped, as false would cancel the event. */
function dispatch(event) {
  event.currentTarget.props[`on${event.type}`]?.(event);
}

const remembered = new WeakMap();

/** The last view of `subject`, for as long as all that it `needs` stays the same. Such a view is not looked at again. */
export function memo(subject, needs, make) {
  const last = remembered.get(subject);
  if (last?.needs.every((need, index) => need === needs[index])) return last.view;
  return remembered.set(subject, { needs, view: make() }).get(subject).view;
}

function create(parent, view) {
  if (!view.tag) return document.createTextNode("");
  const drawn = view.tag === "svg" || parent.namespaceURI === SVG;
  const element = drawn ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
  return Object.assign(element, { identity: view.identity, props: {} });
}

function update(node, view) {
  if (!view.tag) {
    if (node.data !== String(view)) node.data = view;
    return;
  }
  if (node.props === view.props) return;
  render(node, view.children);
  const old = node.props;
  node.props = view.props;
  for (const name in { ...old, ...view.props }) {
    const value = view.props[name];
    if (value === old[name] || name === "key" || name === "shown") continue;
    if (name.startsWith("on")) node[name] ??= dispatch;
    else if (PROPERTIES.has(name)) node[name] = value ?? "";
    else if (name === "style") node.style.cssText = value ?? "";
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  view.props.shown?.(node);
}
