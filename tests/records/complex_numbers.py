"""Complex results are compared as pairs of floats, so that these records take part in every generic test."""

from tests.records import COLUMNS, ELEMENTS, MATRIX, POSITIVE, ROWS, Input, Record

SIGNALS = Input((2, ELEMENTS))


def parts(library, z):
    return library.view_as_real(z.resolve_conj()) if z.is_complex() else z


def of_real(name, call, *inputs, **options):
    return Record(
        name, lambda library, *xs: parts(library, call(library, *xs)), inputs or (MATRIX,), empty=False, **options
    )


def of_complex(name, call, each=MATRIX, **options):
    return of_real(name, lambda library, x, y: call(library, library.complex(x, y)), each, each, **options)


def fft(make, name, **kwargs):
    return make(f"fft.{name}", lambda library, x: getattr(library.fft, name)(x, **kwargs))


def spectrogram(library, x):
    return library.stft(x, 16, 4, window=library.hann_window(16, dtype=x.dtype), return_complex=True)


def filtered(library, x):
    return library.istft(spectrogram(library, x) * 1j, 16, 4, window=library.hann_window(16, dtype=x.dtype))


RECORDS = [
    of_complex("complex", lambda _, z: z),
    of_real("polar", lambda library, size, phase: library.polar(size, phase), POSITIVE, MATRIX),
    of_real("view_as_complex", lambda t, x: t.view_as_complex(x.contiguous()), Input((ROWS, COLUMNS, 2))),
    *[
        of_complex(f"{name}-complex", lambda library, z, name=name: getattr(library, name)(z))
        for name in ("abs", "angle", "conj", "imag", "exp", "log", "sqrt", "reciprocal", "sgn")
    ],
    of_complex("mul-complex", lambda _, z: z * z.flip(0)),
    of_complex("matmul-complex", lambda _, z: z @ z.mH),
    *[fft(of_complex, name) for name in ("fft", "ifft", "fft2", "ifftn", "hfft", "irfft", "irfft2", "fftshift")],
    *[fft(of_real, name) for name in ("rfft", "ihfft", "rfft2")],
    *[fft(of_complex, name) for name in ("ifft2", "hfft2", "hfftn", "irfftn", "ifftshift")],
    *[fft(of_real, name) for name in ("rfftn", "ihfft2", "ihfftn")],
    of_real("cdouble", lambda _, x: x.cdouble()),
    fft(of_real, "fftn", s=(6, 16), norm="ortho"),
    of_real("stft", spectrogram, SIGNALS),
    of_real("istft", filtered, SIGNALS),
]
