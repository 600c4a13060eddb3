import { createHash } from "node:crypto";

/** The same choices for the same seed. What happens between them still depends on timing. */
export class Dice {
  #throws = 0;

  constructor(private readonly seed: string) {}

  /** A whole number from `least` to `most`. */
  between(least: number, most: number): number {
    const drawn = createHash("sha256")
      .update(`${this.seed} ${this.#throws++}`)
      .digest()
      .readUIntBE(0, 6);
    return least + (drawn % (most - least + 1));
  }

  oneIn(count: number): boolean {
    return this.between(1, count) === 1;
  }

  pick<T>(items: readonly T[]): T {
    if (items.length === 0) throw new Error("There is nothing to pick from.");
    return items[this.between(0, items.length - 1)] as T;
  }

  shuffled<T>(items: readonly T[]): T[] {
    const left = [...items];
    return items.flatMap(() => left.splice(this.between(0, left.length - 1), 1));
  }

  /** A word that no other throw gives. */
  unique(): string {
    return `${this.seed}.${this.#throws++}`;
  }
}
