// Shows an attempt's outputs that are images, and says why the others are not shown.
"use strict";
{
  const RETRY_AFTER = 5000;

  const element = (name, properties, ...children) => {
    const made = Object.assign(document.createElement(name), properties);
    made.append(...children);
    return made;
  };

  const figure = ({ path, state, message }, address) => {
    const note = element("span", { className: "faint sentence" }, `${message}.`);
    const caption = element("figcaption", {}, element("code", {}, path), note);
    if (state !== "Image") return element("figure", { className: "without-image" }, caption);
    const image = element("img", { loading: "lazy", alt: `The image ${path}`, src: address });
    const link = element("a", { href: address }, image);
    image.addEventListener("error", () => {
      link.remove();
      note.textContent = "It cannot be shown: the file is damaged, or could not be read to its end.";
    });
    return element("figure", {}, link, caption);
  };

  const show = async (card) => {
    const { previews: address, attempt } = card.dataset;
    const status = card.querySelector("[role=status]");
    const gallery = card.querySelector(".previews");
    try {
      const { items } = await (await fetchOrExplain(`${address}?attempt=${attempt}`)).json();
      const shown = items.filter((preview) => preview.state !== "NotAnImage");
      gallery.replaceChildren(...shown.map((preview) => figure(preview, `${address}/${preview.output}?attempt=${attempt}`)));
      gallery.hidden = !shown.length;
      status.hidden = !gallery.hidden;
      status.textContent = "No output is a PNG or JPEG image.";
    } catch (error) {
      status.textContent = `Cannot show previews: ${error.message}.`;
      setTimeout(() => card.isConnected && show(card), RETRY_AFTER);
    }
  };

  const started = new WeakSet();
  const showNew = () => {
    const card = document.querySelector("[data-previews]");
    if (!card || started.has(card)) return;
    started.add(card);
    show(card);
  };
  document.addEventListener("refreshed", showNew);
  showNew();
}
