"""BERT and GPT-2 as their authors wrote them in TF1, and what the porting tests share."""

import re

import numpy as np

WORDS, WIDTH, HEADS, DEPTH, INNER, POSITIONS = 24, 12, 3, 2, 20, 9
PARTS = ("query", "key", "value")


def load_cleanly(transformers, auto_class, folder, **options):
    model, loading = getattr(transformers, auto_class).from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not any(loading.values()), loading
    return model.eval()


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
        self.tf = tf

    def variable(self, name, shape):
        with self.tf.compat.v1.variable_scope("", reuse=self.tf.compat.v1.AUTO_REUSE):
            return self.tf.compat.v1.get_variable(name, shape)

    def norm(self, x, scale, offset, epsilon):
        mean, variance = self.tf.nn.moments(x, [-1], keepdims=True)
        normal = (x - mean) * self.tf.math.rsqrt(variance + epsilon)
        return normal * self.variable(scale, x.shape[-1:]) + self.variable(offset, x.shape[-1:])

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

    def embedded(self, ids, types, scope, width):
        words = self.variable(f"{scope}/word_embeddings", [WORDS, width])
        x = self.tf.gather(words, ids)
        x += self.tf.gather(self.variable(f"{scope}/token_type_embeddings", [2, width]), types)
        x += self.variable(f"{scope}/position_embeddings", [POSITIONS, width])[: ids.shape[1]]
        return self.layer_norm(x, scope), words

    def encoded(self, x, model):
        for scope in (f"{model}/encoder/layer_{number}" for number in range(DEPTH)):
            parts = [self.dense(x, f"{scope}/attention/self/{part}") for part in PARTS]
            mixed = self.dense(self.attend(*parts), f"{scope}/attention/output/dense")
            x = self.layer_norm(x + mixed, f"{scope}/attention/output")
            inner = self.gelu(self.dense(x, f"{scope}/intermediate/dense", INNER))
            x = self.layer_norm(x + self.dense(inner, f"{scope}/output/dense"), f"{scope}/output")
        return x

    def masked_words(self, x, words):
        scope = "cls/predictions/transform"
        x = self.layer_norm(self.gelu(self.dense(x, f"{scope}/dense", words.shape[1])), scope)
        bias = self.variable("cls/predictions/output_bias", [WORDS])
        return self.tf.matmul(x, words, transpose_b=True) + bias

    def __call__(self, ids, types, head):
        x, words = self.embedded(ids, types, "bert/embeddings", WIDTH)
        tf, x = self.tf, self.encoded(x, "bert")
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
        logits = self.masked_words(x, words)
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


class Albert(Bert):
    """Its layers share one set of variables, and its embeddings are narrower than they are."""

    NARROW = 6

    def layer_norm(self, x, scope, name="LayerNorm"):
        return self.norm(x, f"{scope}/{name}/gamma", f"{scope}/{name}/beta", 1e-12)

    def __call__(self, ids, types):
        x, words = self.embedded(ids, types, "bert/embeddings", self.NARROW)
        x = self.dense(x, "bert/encoder/embedding_hidden_mapping_in")
        scope = "bert/encoder/transformer/group_0/inner_group_0"
        for _ in range(3):
            parts = [self.dense(x, f"{scope}/attention_1/self/{part}") for part in PARTS]
            mixed = self.dense(self.attend(*parts), f"{scope}/attention_1/output/dense")
            x = self.layer_norm(x + mixed, scope)
            inner = self.gelu(self.dense(x, f"{scope}/ffn_1/intermediate/dense", INNER))
            x += self.dense(inner, f"{scope}/ffn_1/intermediate/output/dense")
            x = self.layer_norm(x, scope, "LayerNorm_1")
        pooled = self.tf.tanh(self.dense(x[:, 0], "bert/pooler/dense"))
        return {
            "prediction_logits": self.masked_words(x, words),
            "sop_logits": self.head(pooled, "cls/seq_relationship/", 2),
        }


class Electra(Bert):
    def gelu(self, x):
        return self.tf.nn.gelu(x)

    def __call__(self, ids, types):
        x = self.embedded(ids, types, "electra/embeddings", 6)[0]
        x = self.encoded(self.dense(x, "electra/embeddings_project"), "electra")
        x = self.gelu(self.dense(x, "discriminator_predictions/dense"))
        self.variable("generator/encoder/layer_0/output/dense/bias", [3])
        return {"logits": self.dense(x, "discriminator_predictions/dense_1", 1)[..., 0]}


class T5:
    """In NumPy, from the paper. `weights` gets each variable as Mesh TensorFlow names it."""

    def __init__(self, gated, dtype):
        self.gated, self.dtype, self.weights = gated, dtype, {}
        self.generator = np.random.default_rng(0)

    def variable(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = self.generator.uniform(-0.5, 0.5, shape).astype(self.dtype)
        return self.weights[name].astype("float64")

    def norm(self, x, scope):
        scale = self.variable(f"{scope}/scale", WIDTH)
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale

    def attend(self, x, memory, scope, bias=0):
        query, key, value = (
            (each @ self.variable(f"{scope}/{part}", WIDTH, HEADS * 5)).reshape(2, -1, HEADS, 5)
            for part, each in zip("qkv", (x, memory, memory), strict=True)
        )
        scores = np.exp(np.einsum("bqhd,bkhd->bhqk", query, key) + bias)
        mixed = np.einsum("bhqk,bkhd->bqhd", scores / scores.sum(-1, keepdims=True), value)
        return mixed.reshape(2, -1, HEADS * 5) @ self.variable(f"{scope}/o", HEADS * 5, WIDTH)

    def feed_forward(self, x, scope):
        def product(x, name, width):
            return x @ self.variable(f"{scope}/DenseReluDense/{name}/kernel", x.shape[-1], width)

        if not self.gated:
            return product(np.maximum(product(x, "wi", INNER), 0), "wo", WIDTH)
        gate = product(x, "wi_0", INNER)
        gate = 0.5 * gate * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3)))
        return product(gate * product(x, "wi_1", INNER), "wo", WIDTH)

    def stack(self, name, ids, memory=None):
        """Distances under 8 each have a bucket of their own."""
        x, steps = self.variable("shared/embedding", WORDS, WIDTH)[ids], np.arange(ids.shape[1])
        ahead = steps - steps[:, None]
        table = f"{name}/block_000/layer_000/SelfAttention/relative_attention_bias"
        bias = self.variable(table, HEADS, 32)[:, abs(ahead) + 16 * (ahead > 0)]
        bias = bias if memory is None else np.where(ahead > 0, -np.inf, bias)
        for block in range(DEPTH):
            scopes = (f"{name}/block_{block:03}/layer_{number:03}" for number in range(3))
            y = self.norm(x, f"{(scope := next(scopes))}/layer_norm")
            x = x + self.attend(y, y, f"{scope}/SelfAttention", bias)
            if memory is not None:
                y = self.norm(x, f"{(scope := next(scopes))}/layer_norm")
                x = x + self.attend(y, memory, f"{scope}/EncDecAttention")
            y = self.norm(x, f"{(scope := next(scopes))}/layer_norm")
            x = x + self.feed_forward(y, scope)
        return self.norm(x, f"{name}/final_layer_norm")

    def __call__(self, ids, targets):
        x = self.stack("decoder", targets, self.stack("encoder", ids))
        if self.gated:
            return x @ self.variable("decoder/logits/kernel", WIDTH, WORDS)
        return x / np.sqrt(WIDTH) @ self.variable("shared/embedding").T
