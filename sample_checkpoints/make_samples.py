"""Train a small classifier with real TensorFlow, and save it in each kind of checkpoint.

Needs tensorflow-cpu and tf-keras. Run it from anywhere; it rewrites this folder's samples.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras

tf1 = tf.compat.v1
WORDS, WIDTH, HIDDEN, TOPICS, LENGTH, STEPS = 100, 16, 32, 3, 4, 300
rng = np.random.default_rng(0)


def examples(count: int) -> tuple[np.ndarray, np.ndarray]:
    """A word's topic is its id modulo 3. Three in four of a text's words are on its topic."""
    labels = rng.integers(TOPICS, size=count)
    on_topic = rng.integers(WORDS // TOPICS, size=(count, LENGTH)) * TOPICS + labels[:, None]
    stray = rng.integers(WORDS, size=(count, LENGTH))
    ids = np.where(rng.random((count, LENGTH)) < 0.75, on_topic, stray)
    return ids.astype(np.int32), labels.astype(np.int32)


def train_with_graph(test_ids: np.ndarray) -> np.ndarray:
    """Write v2/ and v1/, and return the logits that their weights give."""
    tf1.set_random_seed(0)
    ids = tf1.placeholder(tf.int32, [None, LENGTH], name="ids")
    labels = tf1.placeholder(tf.int32, [None], name="labels")
    with tf1.device("/cpu:1"):  # A sharded Saver writes one data file per device.
        parts = tf1.fixed_size_partitioner(4)
        embedding = tf1.get_variable("embedding", [WORDS, WIDTH], partitioner=parts)
    with tf1.device("/cpu:0"):
        text = tf.reduce_mean(tf.gather(tf.convert_to_tensor(embedding), ids), 1, name="text")
        hidden = tf.nn.relu(dense(text, HIDDEN, "hidden"), name="activations")
        logits = tf.identity(dense(hidden, TOPICS, "output"), name="logits")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        step = tf1.train.get_or_create_global_step()
        update = tf1.train.AdamOptimizer(0.003).minimize(loss, step)
        weights = tf1.trainable_variables()
        averaging = tf1.train.ExponentialMovingAverage(0.95).apply(weights[4:])
    saver = tf1.train.Saver(sharded=True, save_relative_paths=True)
    old_saver = tf1.train.Saver(weights, write_version=tf1.train.SaverDef.V1)
    with tf1.Session(config=tf1.ConfigProto(device_count={"CPU": 2})) as session:
        session.run(tf1.global_variables_initializer())
        for done in range(1, STEPS + 1):
            session.run(update, dict(zip((ids, labels), examples(32), strict=True)))
            session.run(averaging)
            if done in (100, STEPS):
                saver.save(session, "v2/model.ckpt", done, write_meta_graph=False)
        saver.export_meta_graph(f"v2/model.ckpt-{STEPS}.meta", clear_devices=True)
        old_saver.save(session, "v1/model.ckpt", write_meta_graph=False, write_state=False)
        return session.run(logits, {ids: test_ids})


def dense(inputs: tf.Tensor, width: int, scope: str) -> tf.Tensor:
    with tf1.variable_scope(scope):
        kernel = tf1.get_variable("kernel", [inputs.shape[1], width])
        return inputs @ kernel + tf1.get_variable("bias", initializer=tf.zeros([width]))


def train_with_keras(test_ids: np.ndarray) -> np.ndarray:
    """Write object/ and saved_model/, and return the logits that their weights give."""
    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [
            tf_keras.Input([LENGTH], dtype="int32", name="ids"),
            layers.Embedding(WORDS, WIDTH, name="embedding"),
            layers.GlobalAveragePooling1D(name="text"),
            layers.Dense(HIDDEN, "relu", name="hidden"),
            layers.Dense(TOPICS, name="logits"),
        ]
    )
    loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf_keras.optimizers.legacy.Adam(0.003), loss)
    model.fit(*examples(32 * STEPS), batch_size=32, verbose=0)
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).save("object/ckpt")
    model.save("saved_model", include_optimizer=False)
    return model(test_ids).numpy()


def convert_to_tflite(ids: np.ndarray) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model("saved_model")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([row[None]] for row in ids)
    Path("model.tflite").write_bytes(converter.convert())


def main() -> None:
    os.chdir(Path(__file__).parent)  # Relative paths keep this machine's out of the files.
    for folder in ("v1", "v2", "object", "saved_model"):
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder)
    ids, labels = examples(256)
    with tf.Graph().as_default():
        logits = train_with_graph(ids)
    keras_logits = train_with_keras(ids)
    convert_to_tflite(ids)
    np.savez("data.npz", ids=ids, labels=labels, logits=logits, keras_logits=keras_logits)
    np.save("ids.npy", ids[:4])
    for name, result in (("graph", logits), ("Keras", keras_logits)):
        print(f"{name} accuracy: {np.mean(result.argmax(1) == labels):.0%}")


if __name__ == "__main__":
    main()
