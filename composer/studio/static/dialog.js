// Modal dialogs. One that edits works on a text of its own, so that Cancel loses all and Done is one step to undo.

import { h } from "./dom.js";
import { adopt, inTurn } from "./draft.js";
import { call } from "./server.js";
import { state, update } from "./state.js";
import { button, iconButton } from "./widgets.js";

export const close = () => update({ dialog: null });

export function dialog({ title, about, size = "narrow", body, note, action }) {
  return h(
    `dialog.${size}`,
    { key: title, "aria-label": title, onclose: close, shown: (element) => element.open || element.showModal() },
    h("header", h(".names", h("h2", title), h("small", about)), iconButton("Close", "close", close, { tabindex: -1 })),
    h(".body", { tabindex: -1, autofocus: true }, body),
    h("footer", h("span.hint", note), button("Cancel", null, close), action),
  );
}

export class Scratch {
  /** `look` is called with each new text, to learn what the dialog shows of it. */
  constructor(name, look) {
    Object.assign(this, { name, look, failure: "", queue: Promise.resolve() });
    this.#then(() => inTurn(() => {}).then(() => ({ text: state.text, drawing: state.drawing })));
    this.latest = { text: state.text, drawing: state.drawing };
  }

  get keys() {
    return this.latest.drawing.boxes.find((box) => box.name === this.name)?.keys ?? {};
  }

  change(...changes) {
    return this.#then(() => call("edit", { text: this.latest.text, changes }));
  }

  /** Unless `objects` says that the dialog should stay open. */
  async keep(objects = () => false) {
    await this.queue;
    if (objects()) return update();
    await inTurn(() => adopt(this.latest));
    close();
  }

  #then(next) {
    const step = async () => {
      this.latest = await next();
      this.failure = "";
      update();
      await this.look(this.latest.text);
    };
    return (this.queue = this.queue.then(step).catch((error) => (this.failure = error.message)).then(() => update()));
  }
}
