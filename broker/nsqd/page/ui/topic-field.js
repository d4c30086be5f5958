import { get } from "../data/api.js";
import { h, patch } from "./dom.js";
import { field } from "./forms.js";

const SUGGESTIONS = 20;

/** A field that suggests the topics that match what is typed. @param {string | undefined} value @param {boolean} required */
export function topicField(value, required) {
  const list = h("datalist", { id: "topic-names" });
  let timer = 0;
  /** @param {Event} event */
  const suggest = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const search = target instanceof HTMLInputElement && target.value;
      // Without suggestions the field still works.
      const answer = await get("cluster/topics", { search, limit: SUGGESTIONS }).catch(() => null);
      patch(
        list,
        answer?.topics.map(({ name }) => h("option", { value: name })),
      );
    }, 200);
  };
  return [field("Topic", { name: "topic", value, required, list: list.id, oninput: suggest, onfocus: suggest }), list];
}
