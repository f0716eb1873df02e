from support.op_table import case, floats, i64

STATES = [floats(2, 3), floats(2, 3, high=1)]
WEIGHTS = [floats(7, 12), floats(3), floats(3, low=0), floats(3, high=0), floats(12)]
OPTIONS = [{}, {"use_peephole": True, "cell_clip": 0.8}]
GRU_WEIGHTS = [floats(7, 6), floats(7, 3), floats(6), floats(3)]

# TensorFlow differentiates few of these outputs, so differences are the judge.
CASES = [
    each.but(peer_gradient=False)
    for each in [
        *(case("LSTMBlockCell", floats(2, 4), *STATES, *WEIGHTS, **at) for at in OPTIONS),
        *(
            case(op, i64(3), floats(3, 2, 4), *STATES, *WEIGHTS, **at)
            for op in ["BlockLSTM", "BlockLSTMV2"]
            for at in OPTIONS
        ),
        case("GRUBlockCell", floats(2, 4), STATES[0], *GRU_WEIGHTS),
    ]
]
