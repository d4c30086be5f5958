// Calls to the broker that served the page, and the admin token that goes with them.

const TIME_LIMIT_MS = 15_000;
const TOKEN_KEY = "nsq-admin-token";

/** Fires "change" when the token has been set or forgotten. */
export const tokenEvents = new EventTarget();

export class Refusal extends Error {
  /** @param {number} status @param {string} code @param {string} [detail] */
  constructor(status, code, detail) {
    super(detail ?? code);
    this.status = status;
    this.code = code;
  }
}

/** @param {unknown} error */
export const needsToken = (error) => error instanceof Refusal && error.status === 401;

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** It lasts as long as the tab. @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
  tokenEvents.dispatchEvent(new Event("change"));
}

/** Leaves out what is empty. @param {Query} query */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  return text && `?${text}`;
}

/** @param {string} path @param {Query} query @param {RequestInit} init @param {string | null} token */
async function call(path, query, init, token = sessionStorage.getItem(TOKEN_KEY)) {
  const headers = new Headers({ Accept: "application/vnd.nsq; version=1.0" });
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(path + queryText(query), { ...init, headers, cache: "no-store" }).catch(() => {
    throw new Error("The broker does not answer.");
  });
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const answer = isJson ? await response.json() : {};
  if (!response.ok) throw new Refusal(response.status, answer.message ?? `HTTP ${response.status}`, answer.detail);
  return answer;
}

/**
 * @template {keyof Answers} Path
 * @param {Path} path @param {Query} query
 * @returns {Promise<Answers[Path]>}
 */
export function get(path, query = {}) {
  return call(path, query, { signal: AbortSignal.timeout(TIME_LIMIT_MS) });
}

/** It has no time limit, as giving up would not undo it. @param {string} path @param {Query} query @param {string} [body] */
export function post(path, query, body) {
  return call(path, query, { method: "POST", body });
}

/** Fails unless the broker takes the token. @param {string} token */
export async function checkToken(token) {
  await call("config/log_level", {}, { signal: AbortSignal.timeout(TIME_LIMIT_MS) }, token);
}
