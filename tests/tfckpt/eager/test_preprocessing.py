"""Models whose work is in their inputs: feature columns, text, sound and images."""

import numpy as np
import pytest

from support.op_table import floats, ints, strings
from support.served import assert_serves_alike, randomize

ROWS = [
    {
        "age": [31.0],
        "town": [b"Oslo"],
        "tags": [b"a", b"c", b"?"],
        "mass": [1.0, 2.0, 0.5],
        "id": [3],
    },
    {"town": [b"Nowhere"], "id": [99, 1]},
    {"age": [70.0], "tags": [b"b"], "mass": [3.0]},
]


def features(row):
    kinds = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    return {"feature": {key: {kinds[type(v[0])]: {"value": v}} for key, v in row.items()}}


def examples(tf):
    return strings([tf.train.Example(features=features(r)).SerializeToString() for r in ROWS])


@pytest.fixture
def vocabulary(tmp_path):
    (tmp_path / "towns.txt").write_text("Lima\nOslo\nPune\n")
    return str(tmp_path / "towns.txt")


def columns(tf, vocabulary):
    make = tf.feature_column
    age = make.numeric_column("age", default_value=40.0, normalizer_fn=lambda x: x / 10)
    ages = make.bucketized_column(age, [2, 4, 6])
    town = make.categorical_column_with_vocabulary_file("town", vocabulary, num_oov_buckets=2)
    tags = make.categorical_column_with_vocabulary_list("tags", ["a", "b", "c"], default_value=-1)
    hashed = make.categorical_column_with_hash_bucket("tags", 9)
    ids = make.categorical_column_with_identity("id", 5, default_value=0)
    weighted = make.weighted_categorical_column(hashed, "mass")
    crossed = make.crossed_column([ages, "town", tags], 13)
    categories = [town, tags, ids, weighted, crossed]
    combiners = ["mean", "sqrtn", "sum", "mean", "sqrtn"]
    return categories, [
        age,
        ages,
        *map(make.indicator_column, categories),
        *(
            make.embedding_column(c, 3, how, max_norm=1)
            for c, how in zip(categories, combiners, strict=True)
        ),
    ]


def export(tf, folder, function, inputs, **tracked):
    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    specs = {
        name: tf.TensorSpec([None, *x.shape[1:]], tf.constant(x).dtype)
        for name, x in inputs.items()
    }
    signature = tf.function(function, autograph=False).get_concrete_function(**specs)
    randomize(signature.variables)
    tf.saved_model.save(module, str(folder), signatures=signature)
    return folder


def test_feature_columns(tf, tf_keras, vocabulary, tmp_path):
    _, dense = columns(tf, vocabulary)
    layer = tf_keras.layers.DenseFeatures(dense)
    spec = tf.feature_column.make_parse_example_spec(dense)
    inputs = {"records": examples(tf)}
    layer(tf.io.parse_example(inputs["records"], spec))

    def serve(records):
        return {"features": layer(tf.io.parse_example(records, spec))}

    folder = export(tf, tmp_path, serve, inputs, layer=layer)
    assert_serves_alike(tf, folder, inputs, {"records": inputs["records"][1:2]})


def test_feature_columns_as_an_estimator_exports_them(tf, vocabulary, tmp_path):
    """A TF1 graph, with partitioned weights, shared embeddings and a table initializer."""
    v1, folder = tf.compat.v1, tmp_path / "model"
    partitioner = v1.fixed_size_partitioner(2)
    with tf.Graph().as_default(), v1.Session() as session:
        categories, dense = columns(tf, vocabulary)
        dense += v1.feature_column.shared_embedding_columns(categories[1:2], 2)
        records = v1.placeholder(tf.string, [None])
        parsed = tf.io.parse_example(records, v1.feature_column.make_parse_example_spec(dense))
        with v1.variable_scope("model", partitioner=partitioner):
            deep = v1.feature_column.input_layer(parsed, dense)
            wide = v1.feature_column.linear_model(parsed, categories, units=3)
        outputs = {"deep": deep, "wide": wide, "classes": tf.as_string(tf.argmax(wide, 1))}
        for variable in v1.global_variables():
            variable.load(floats(*variable.shape), session)
        v1.saved_model.simple_save(
            session, str(folder), {"records": records}, outputs, v1.tables_initializer()
        )
    assert_serves_alike(tf, folder, {"records": examples(tf)})


def test_sequence_feature_columns(tf, tf_keras, tmp_path):
    make = tf.feature_column
    sequences = [
        make.sequence_numeric_column("mass"),
        make.embedding_column(make.sequence_categorical_column_with_hash_bucket("tags", 9), 2),
    ]
    layer = tf_keras.experimental.SequenceFeatures(sequences)
    records = [
        tf.train.SequenceExample(
            feature_lists={
                "feature_list": {
                    "mass": {"feature": [{"float_list": {"value": [1.5]}}] * len(steps)},
                    "tags": {"feature": [{"bytes_list": {"value": tags}} for tags in steps]},
                }
            }
        ).SerializeToString()
        for steps in ([[b"a", b"b"], [b"c"], [b"a"]], [[b"d"]])
    ]

    def serve(records):
        spec = make.make_parse_example_spec(sequences)
        steps, lengths = layer(tf.io.parse_sequence_example(records, sequence_features=spec)[1])
        return {"steps": steps, "lengths": lengths}

    inputs = {"records": strings(records)}
    serve(**inputs)
    assert_serves_alike(tf, export(tf, tmp_path, serve, inputs, layer=layer), inputs)


def test_text(tf, vocabulary, tmp_path):
    lines = tf.lookup.TextFileIndex
    initializer = tf.lookup.TextFileInitializer(
        vocabulary, tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
    )
    table = tf.lookup.StaticVocabularyTable(initializer, 3)
    counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    counts.insert(["Oslo", "to"], tf.constant([4, 9], tf.int64))
    dense_counts = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, 0, "<e>", "<d>", 8)
    dense_counts.insert(["Lima", "to"], tf.constant([2, 3], tf.int64))
    embeddings = tf.Variable(floats(6, 4))

    def serve(text):
        words = tf.strings.split(tf.strings.regex_replace(text, r"\pP", ""))
        ids = table.lookup(words)
        sparse_ids, _ = tf.sparse.fill_empty_rows(ids.to_sparse(), 0)
        letters = tf.strings.unicode_split(words, "UTF-8")
        vectors = tf.gather(embeddings, ids)
        marks = tf.fill([words.nrows(), 1], "#")
        reversed_ids = tf.map_fn(lambda row: row[::-1], ids)
        return {
            "sentences": tf.nn.embedding_lookup_sparse(
                embeddings, sparse_ids, None, combiner="sqrtn"
            ),
            "counts": counts.lookup(words.flat_values) + dense_counts.lookup(words.flat_values),
            "totals": tf.reduce_sum(vectors * 2, axis=1),
            "initials": letters[:, :3, :1].to_tensor(),
            "marked": tf.concat([marks, words, marks], 1).to_tensor(),
            "pairs": tf.strings.reduce_join(tf.strings.ngrams(words, 2), 1, separator="|"),
            "long": tf.ragged.boolean_mask(ids, tf.strings.length(words) > 3).to_tensor(-1),
            "crossed": tf.ragged.cross_hashed([words, ids], 50).to_tensor(),
            "reversed": reversed_ids.to_tensor(),
        }

    inputs = {"text": strings(["From Lima to Oslo, via Århus.", "", "Pune!"])}
    tables = [table, counts, dense_counts]
    folder = export(tf, tmp_path / "model", serve, inputs, tables=tables, embeddings=embeddings)
    assert_serves_alike(tf, folder, inputs)


def test_sound(tf, tmp_path):
    def serve(sound):
        spectrum = tf.signal.stft(sound, 50, 20)
        mels = tf.abs(spectrum) @ tf.signal.linear_to_mel_weight_matrix(8, 33)
        window = tf.signal.inverse_stft_window_fn(20)
        return {
            "mfccs": tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mels + 1e-3)),
            "again": tf.signal.inverse_stft(spectrum, 50, 20, window_fn=window),
            "cosines": tf.signal.idct(tf.signal.mdct(sound, 16), norm="ortho"),
        }

    inputs = {"sound": floats(2, 300)}
    assert_serves_alike(tf, export(tf, tmp_path, serve, inputs), inputs)


def test_images(tf, tmp_path):
    def prepare(content):
        image = tf.image.convert_image_dtype(tf.io.decode_png(content, 3), tf.float32)
        return tf.image.resize_with_pad(tf.image.central_crop(image, 0.8), 8, 8, antialias=True)

    def serve(files):
        images = tf.map_fn(prepare, files, fn_output_signature=tf.float32)
        boxes, scores = (
            tf.reshape(images[0, ..., :2], [-1, 4]),
            tf.reshape(images[0, ::2, :, 2], [-1]),
        )
        best = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 4, 0.3))
        return {
            "standard": tf.image.per_image_standardization(tf.image.adjust_hue(images, 0.2)),
            "edges": tf.image.sobel_edges(tf.image.rgb_to_grayscale(images)),
            "crops": tf.image.crop_and_resize(
                images, best, tf.zeros_like(best[:, 0], tf.int32), [3, 3]
            ),
        }

    pixels = [ints(*size, 3, high=256, dtype="uint8") for size in ([14, 13], [9, 20])]
    inputs = {"files": np.array([tf.io.encode_png(x).numpy() for x in pixels], object)}
    assert_serves_alike(tf, export(tf, tmp_path, serve, inputs), inputs)
