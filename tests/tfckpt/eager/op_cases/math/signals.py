import io
import wave

from support.op_table import case, complexes, floats, ints, refused


def wav(channels):
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((channels, 2, 8000, 0, "NONE", ""))
        file.writeframes(ints(5, channels, low=-(2**15), high=2**15, dtype="<i2").tobytes())
    return content.getvalue()


TRANSFORMS = [
    *(
        case(op + rank, complexes(2, 3, 4, 5))
        for op in ("FFT", "IFFT")
        for rank in ("", "2D", "3D")
    ),
    case("FFT", complexes(0, 4)),
    *(case("RFFT", floats(2, length), [length]) for length in (8, 7)),
    *(case("IRFFT", complexes(2, 5), [length]) for length in (8, 9)),
    case("RFFT", floats(8, dtype="float64"), [8], Tcomplex="complex128"),
    case("RFFT2D", floats(2, 4, 6), [4, 6]),
    case("RFFT2D", floats(4, 6), [3, 5]).but(peer_gradient=False),
    case("IRFFT2D", complexes(2, 4, 3), [4, 4]),
    case("IRFFT2D", complexes(4, 4), [3, 5]).but(peer_gradient=False),
    case("RFFT3D", floats(2, 3, 4), [2, 3, 4]),
    case("IRFFT3D", complexes(2, 3, 3), [2, 3, 4]),
    refused("RFFT", floats(4), [8]),
]
LOGITS = floats(9, 3, 4, low=-4, high=4), [9, 5, 7]
AUDIO = [
    case("CTCGreedyDecoder", *LOGITS),
    case("CTCGreedyDecoder", *LOGITS, merge_repeated=True, blank_index=0),
    case("CTCBeamSearchDecoder", *LOGITS, beam_width=100, top_paths=3, merge_repeated=False),
    case("CTCBeamSearchDecoder", floats(12, 2, 20), [12, 8], beam_width=3, top_paths=1),
    refused("CTCGreedyDecoder", LOGITS[0], [10, 1, 1]),
    case("DecodeWav", wav(2)),
    case("DecodeWav", wav(1), desired_channels=2, desired_samples=7),
    case("DecodeWav", wav(2), desired_channels=1, desired_samples=3),
    refused("DecodeWav", wav(1)[:-3]),
    refused("DecodeWav", "RIFF"),
    case("AudioSpectrogram", floats(50, 2), window_size=12, stride=5),
    case("AudioSpectrogram", floats(16, 1), window_size=16, stride=3, magnitude_squared=True),
    case("AudioSpectrogram", floats(5, 1), window_size=8, stride=3),
    case("Mfcc", floats(1, 3, 257, low=0), 16000),
    case(
        "Mfcc",
        floats(2, 1, 129, low=0),
        8000,
        lower_frequency_limit=125.0,
        upper_frequency_limit=3800.0,
        filterbank_channel_count=20,
        dct_coefficient_count=20,
    ),
]
CASES = [c.but(tolerance=1e-4) for c in TRANSFORMS] + [c.but(gradient=False) for c in AUDIO]
