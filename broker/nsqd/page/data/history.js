// The last minutes of each figure. Brokers keep no history, so it starts when the page is opened.

export const KEPT_MS = 5 * 60_000;
/** After a longer pause, nothing is known about the time between. */
const GAP_MS = 30_000;
/** Over a shorter time, one batch would look like a flood. */
const SHORTEST_STEP_MS = 1000;

/**
 * @template Name
 * @typedef {{ time: number, uncounted: number, values: Record<Name & string, number> }} Sample
 */

/** @template {string} Name */
export class History {
  /** @type {Map<string, Sample<Name>[]>} */
  #subjects = new Map();
  #sweptAt = 0;

  /**
   * Adds a sample, and returns what is known of its subject.
   * @param {string} subject @param {Sample<Name>} sample
   */
  record(subject, sample) {
    if (Math.abs(sample.time - this.#sweptAt) > GAP_MS) this.#sweep(sample.time);
    const samples = this.#subjects.get(subject) ?? [];
    const last = samples.at(-1);
    if (!last || sample.time - last.time >= SHORTEST_STEP_MS) samples.push(sample);
    this.#subjects.set(subject, samples);
    return new Trend(samples);
  }

  /** @param {number} now */
  #sweep(now) {
    this.#sweptAt = now;
    for (const [subject, samples] of this.#subjects) {
      const kept = samples.filter(({ time }) => time > now - KEPT_MS && time <= now);
      if (kept.length) this.#subjects.set(subject, kept);
      else this.#subjects.delete(subject);
    }
  }
}

/** @template {string} Name */
export class Trend {
  /** @param {Sample<Name>[]} samples */
  constructor(samples) {
    this.samples = samples;
  }

  /** @param {Name} name @returns {Point[]} */
  levels(name) {
    return this.samples.map(({ time, values }, index) => {
      const paused = index > 0 && time - this.samples[index - 1].time > GAP_MS;
      return [time, paused ? null : values[name]];
    });
  }

  /**
   * A counter's rise for each second. A sum that gained or lost a partition has none.
   * @param {Name} name @returns {Point[]}
   */
  rates(name) {
    return this.samples.slice(1).map(({ time, uncounted, values }, index) => {
      const before = this.samples[index];
      const [rise, took] = [values[name] - before.values[name], time - before.time];
      const comparable = uncounted === before.uncounted && rise >= 0 && took <= GAP_MS;
      return [time, comparable ? (1000 * rise) / took : null];
    });
  }

  /** The latest of `rates`. @param {Name} name */
  rate(name) {
    return this.rates(name).at(-1)?.[1] ?? null;
  }

  /** The mean of the last few `rates`, which is steadier. @param {Name} name */
  average(name) {
    const known = this.rates(name)
      .slice(-5)
      .flatMap(([, value]) => value ?? []);
    return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
  }
}
