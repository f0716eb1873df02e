"""Fine-tune the sample classifier on two devices, and save a checkpoint that TensorFlow restores.

python examples/finetune_parallel.py [OUTPUT_PREFIX]     # from the folder of sample_checkpoints/
"""

import sys

import numpy as np

import tfckpt
from tfckpt import eager
from tfckpt.eager import ops

WEIGHTS = ["embedding", "hidden/kernel", "hidden/bias", "output/kernel", "output/bias"]
STEPS, RATE = 50, 0.5


def loss_of(weights, ids, labels):
    text = ops.reduce_mean(ops.gather(weights["embedding"], ids), axis=1)
    hidden = ops.relu(text @ weights["hidden/kernel"] + weights["hidden/bias"])
    logits = hidden @ weights["output/kernel"] + weights["output/bias"]
    losses = ops.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    return ops.reduce_mean(losses)


def main(output: str = "tuned/model.ckpt") -> None:
    data = np.load("sample_checkpoints/data.npz")
    model = eager.load("sample_checkpoints/v2")
    before = float(loss_of(model, data["ids"], data["labels"]))

    # Each device gets half of the examples, and its own copy of the weights.
    parallel = eager.ParallelDevice(["CPU:0", "CPU:1"])
    ids, labels = (parallel.pack(np.split(data[name], 2)) for name in ("ids", "labels"))
    with parallel:
        replicas = {name: eager.Variable(model[name]) for name in WEIGHTS}

    for _ in range(STEPS):
        with eager.GradientTape() as tape:
            loss = loss_of(replicas, ids, labels)
        # The same mean gradient goes to both copies, so they stay equal.
        gradients = parallel.all_reduce(tape.gradient(loss, replicas), "mean")
        for name, gradient in gradients.items():
            replicas[name].assign_sub(RATE * gradient)

    for name, replica in replicas.items():
        model[name].assign(replica)
    model["global_step"].assign_add(STEPS)
    after = float(loss_of(model, data["ids"], data["labels"]))
    print(f"loss {before:.4f} -> {after:.4f}; saved {tfckpt.save(output, model)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
