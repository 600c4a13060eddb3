// A real model that follows its endpoint, from a base to its fine-tune and back, in one process.

import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../support/files.ts";
import { pythonSession } from "../support/python-session.ts";
import { downloaded, SMOL, SMOL_BASE } from "../support/real-models.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true });

test("a model answers through an update and a rollback without a restart, with each release's own logits", async () => {
  const [base, tuned] = await Promise.all([SMOL_BASE, SMOL].map(downloaded));
  const python = pythonSession("torch", { ...service.cli.env, HF_HUB_OFFLINE: "1", WARMSTART_ENDPOINT: "chat" });
  onTestFinished(() => python.end());
  await service.client.publish(base, "smol");
  const { release: first } = await service.client.deploy("chat", { models: ["smol"] });
  await python.run(
    `
    import torch, warmstart
    from transformers import AutoModelForCausalLM as Model

    def logits_of(model):
        with torch.no_grad():
            return model(torch.tensor([[504, 3575, 282, 4649, 314]])).logits

    expected = {"base": logits_of(Model.from_pretrained(base)), "tuned": logits_of(Model.from_pretrained(tuned))}
    updates = warmstart.follow(dir)
    update = next(updates)
    model = Model.from_pretrained(update.path)

    def answer():
        logits = logits_of(model)
        return [update.release, *(name for name, each in expected.items() if torch.equal(logits, each))]`,
    { base, tuned, dir: scratch() },
  );
  const moveOn = () =>
    python.run(`
      update, weights = next(updates), model.state_dict()
      for name, tensor in update.tensors(framework="torch"):
          weights[name].copy_(tensor)
      answer()`);
  expect(await python.run("answer()")).toEqual([first, "base"]);

  const { rollouts } = await service.client.publish(tuned, "smol");
  await service.client.wait(rollouts[0]);
  expect(await python.run("answer()")).toEqual([first, "base"]);
  expect(await moveOn()).toEqual([rollouts[0].release, "tuned"]);

  await service.client.rollback("chat");
  expect(await moveOn()).toEqual([first, "base"]);
});
