import { expect, test } from "vitest";
import { Window } from "../../workers/window.ts";

const MB = 1000;

/** The window's size at each tenth of a second, with rates in bytes a millisecond. */
function sizesOn({ link, stream }, seconds) {
  const window = new Window(32);
  const sizes = [];
  for (let now = 0; now < 1000 * seconds; now += 10) {
    window.count(10 * Math.min(link, stream * window.size), now);
    if (now % 100 === 90) sizes.push(window.size);
  }
  return sizes;
}

test("a far link is full within a tenth of a second, and stays so", () => {
  expect(Math.min(...sizesOn({ link: 200 * MB, stream: 10 * MB }, 30))).toBeGreaterThanOrEqual(20);
});

test("a slow link carries few parts at once, so that they arrive steadily", () => {
  expect(Math.max(...sizesOn({ link: 10 * MB, stream: 10 * MB }, 60))).toBeLessThanOrEqual(9);
});

test("slow streams on a wide link are added to while that pays", () => {
  expect(sizesOn({ link: 200 * MB, stream: MB }, 10).at(-1)).toBe(32);
});
