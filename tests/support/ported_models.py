"""BERT and GPT-2 as their authors wrote them in TF1, and what the porting tests share."""

import re

import numpy as np

WORDS, WIDTH, HEADS, DEPTH, INNER, POSITIONS = 24, 12, 3, 2, 20, 9


def assert_close(found, expected, subject=""):
    found = found.detach().numpy() if hasattr(found, "detach") else found
    assert np.shape(found) == np.shape(expected), subject
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0, err_msg=subject)


def run_and_save(tf, prefix, build, *, meta=False):
    """Build a TF1 graph, give it random weights, save them, and return what `build` fetches."""
    tf1, generator = tf.compat.v1, np.random.default_rng(0)
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.get_variable_scope().set_initializer(tf1.zeros_initializer())  # The cheapest to build.
        tf1.get_variable_scope().set_use_resource(False)
        fetches = build()
        values = {}
        for variable in tf1.global_variables():
            if variable.dtype.is_floating:
                low = 0.05 if re.search("variance|Squeeze_1", variable.name) else -0.5
                value = generator.uniform(low, 0.5, variable.shape)
                values[variable.initializer.inputs[1]] = value
        session.run(tf1.global_variables_initializer(), values)
        tf1.train.Saver().save(session, str(prefix), write_meta_graph=meta)
        return session.run(fetches)


class Transformer:
    def __init__(self, tf):
        self.tf, self.variable = tf, tf.compat.v1.get_variable

    def norm(self, x, scale, offset, epsilon):
        mean, variance = self.tf.nn.moments(x, [-1], keepdims=True)
        normal = (x - mean) * self.tf.math.rsqrt(variance + epsilon)
        return normal * self.variable(scale, [WIDTH]) + self.variable(offset, [WIDTH])

    def gelu(self, x):
        return 0.5 * x * (1 + self.tf.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

    def attend(self, query, key, value, mask=0):
        tf, length = self.tf, query.shape[1]
        query, key, value = (
            tf.reshape(x, [-1, length, HEADS, WIDTH // HEADS]) for x in (query, key, value)
        )
        scores = tf.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(WIDTH // HEADS) + mask
        mixed = tf.einsum("bhqk,bkhd->bqhd", tf.nn.softmax(scores), value)
        return tf.reshape(mixed, [-1, length, WIDTH])


class Bert(Transformer):
    def dense(self, x, scope, width=WIDTH):
        kernel = self.variable(f"{scope}/kernel", [x.shape[-1], width])
        return self.tf.matmul(x, kernel) + self.variable(f"{scope}/bias", [width])

    def layer_norm(self, x, scope):
        return self.norm(x, f"{scope}/LayerNorm/gamma", f"{scope}/LayerNorm/beta", 1e-12)

    def head(self, x, scope, width):
        weights = self.variable(f"{scope}output_weights", [width, WIDTH])
        bias = self.variable(f"{scope}output_bias", [width])
        return self.tf.matmul(x, weights, transpose_b=True) + bias

    def __call__(self, ids, types, head):
        tf, scope = self.tf, "bert/embeddings"
        words = self.variable(f"{scope}/word_embeddings", [WORDS, WIDTH])
        x = tf.gather(words, ids)
        x += tf.gather(self.variable(f"{scope}/token_type_embeddings", [2, WIDTH]), types)
        x += self.variable(f"{scope}/position_embeddings", [POSITIONS, WIDTH])[: ids.shape[1]]
        x = self.layer_norm(x, scope)
        for scope in (f"bert/encoder/layer_{number}" for number in range(DEPTH)):
            parts = [
                self.dense(x, f"{scope}/attention/self/{p}") for p in ("query", "key", "value")
            ]
            mixed = self.dense(self.attend(*parts), f"{scope}/attention/output/dense")
            x = self.layer_norm(x + mixed, f"{scope}/attention/output")
            inner = self.gelu(self.dense(x, f"{scope}/intermediate/dense", INNER))
            x = self.layer_norm(x + self.dense(inner, f"{scope}/output/dense"), f"{scope}/output")
        pooled = tf.tanh(self.dense(x[:, 0], "bert/pooler/dense"))
        if head == "classifier":
            return {"logits": self.head(pooled, "", 3)}
        if head == "tokens":
            return {"logits": self.head(x, "", 3)}
        if head == "squad":
            ends = self.head(x, "cls/squad/", 2)
            return {"start_logits": ends[..., 0], "end_logits": ends[..., 1]}
        if head == "none":
            return {"last_hidden_state": x, "pooler_output": pooled}
        scope = "cls/predictions/transform"
        x = self.layer_norm(self.gelu(self.dense(x, f"{scope}/dense")), scope)
        bias = self.variable("cls/predictions/output_bias", [WORDS])
        logits = tf.matmul(x, words, transpose_b=True) + bias
        if head == "words":
            return {"logits": logits}
        sentences = self.head(pooled, "cls/seq_relationship/", 2)
        return {"prediction_logits": logits, "seq_relationship_logits": sentences}


class Gpt2(Transformer):
    def dense(self, x, scope, width=WIDTH):
        kernel = self.variable(f"{scope}/w", [1, x.shape[-1], width])
        return self.tf.matmul(x, kernel[0]) + self.variable(f"{scope}/b", [width])

    def layer_norm(self, x, scope):
        return self.norm(x, f"{scope}/g", f"{scope}/b", 1e-5)

    def __call__(self, ids):
        tf, length = self.tf, ids.shape[1]
        words = self.variable("model/wte", [WORDS, WIDTH])
        x = tf.gather(words, ids) + self.variable("model/wpe", [POSITIONS, WIDTH])[:length]
        future = np.triu(np.full((length, length), -1e10, np.float32), 1)
        for scope in (f"model/h{number}" for number in range(DEPTH)):
            fused = self.dense(
                self.layer_norm(x, f"{scope}/ln_1"), f"{scope}/attn/c_attn", 3 * WIDTH
            )
            x += self.dense(self.attend(*tf.split(fused, 3, -1), future), f"{scope}/attn/c_proj")
            inner = self.dense(self.layer_norm(x, f"{scope}/ln_2"), f"{scope}/mlp/c_fc", 4 * WIDTH)
            x += self.dense(self.gelu(inner), f"{scope}/mlp/c_proj")
        return tf.matmul(self.layer_norm(x, "model/ln_f"), words, transpose_b=True)
