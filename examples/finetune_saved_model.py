"""Fine-tune a SavedModel without TensorFlow, and save one that TensorFlow loads.

The sample classifier learns a new task: the same topics, each under the next one's label.
Run it in a folder that holds sample_checkpoints/. It writes finetuned_model/ there.
"""

import numpy as np

import tfckpt
from tfckpt import eager
from tfckpt.eager import ops

STEPS = 150
LEARNING_RATE = 0.2

data = np.load("sample_checkpoints/data.npz")
ids, labels = data["ids"], (data["labels"] + 1) % 3

model = tfckpt.load_model("sample_checkpoints/saved_model")
classify = model.signatures["serving_default"]
variables = model.trainable_variables

for step in range(STEPS + 1):
    with eager.GradientTape() as tape:
        logits = classify(ids=ids)["logits"]
        loss = ops.reduce_mean(ops.sparse_softmax_cross_entropy_with_logits(labels, logits))
    for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
        variable.assign_sub(LEARNING_RATE * gradient)
    if step % 50 == 0:
        accuracy = np.mean(logits.numpy().argmax(axis=1) == labels)
        print(f"step {step}: loss {float(loss):.3f}, accuracy {accuracy:.0%}")

print("saved", model.save("finetuned_model"))
