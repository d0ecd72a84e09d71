from tests.records import COLUMNS, ROWS, Input, function

IMAGES, SIGNALS = Input((ROWS, 4, 6, COLUMNS)), Input((ROWS, 4, COLUMNS))


def layer(name, *inputs, **options):
    return function(f"nn.functional.{name}", *inputs, **options)


def calling(name, *args, **kwargs):
    return lambda library, *tensors: getattr(library.nn.functional, name)(*tensors, *args, **kwargs)


RECORDS = [
    layer(
        "conv2d",
        IMAGES,
        Input((6, 4, 3, 3)),
        Input((6,)),
        kwargs={"padding": 1},
        integers=True,
        invalid=(
            calling("conv2d", groups=2),
            calling("conv2d", stride=0),
            calling("conv2d", padding=-1),
            calling("conv2d", dilation=4),
            calling("conv2d", stride=2, padding="same"),
            calling("conv2d", padding="full"),
            calling("conv1d"),
            lambda library, x, w, b: library.conv2d(x, w, b[1:]),
            lambda library, x, w, b: library.conv2d(x, w.double()),
        ),
    ),
    layer("conv1d", SIGNALS, Input((6, 2, 3)), kwargs={"stride": 2, "padding": 2, "dilation": 3, "groups": 2}),
    layer(
        "conv_transpose2d",
        IMAGES,
        Input((4, 3, 3, 2)),
        Input((3,)),
        args=(2, 1, 1),
        invalid=(calling("conv_transpose2d", 2, 1, 2),),
    ),
    layer(
        "max_pool2d",
        IMAGES,
        args=(2,),
        integers=True,
        invalid=(calling("max_pool2d", 7), calling("max_pool2d", 2, 2, 2)),
    ),
    layer("conv3d", Input((1, 2, 3, ROWS, COLUMNS)), Input((3, 2, 2, 3, 3)), kwargs={"padding": 1}, empty=False),
    layer("conv_transpose1d", SIGNALS, Input((4, 2, 3)), Input((2,)), args=(2,)),
    layer("max_pool1d", SIGNALS, args=(3, 2)),
    layer("avg_pool1d", SIGNALS, args=(3, 2)),
    layer("adaptive_avg_pool1d", SIGNALS, args=(5,)),
    layer("adaptive_max_pool2d", IMAGES, args=((4, 5),)),
    layer("avg_pool2d", IMAGES, args=(3, 2, 1), integers=True, invalid=(calling("avg_pool2d", 2, divisor_override=0),)),
    layer("adaptive_avg_pool2d", IMAGES, args=((4, None),)),
    layer("pad", IMAGES, args=((1, -2, 0, 3), "constant", 2.0), invalid=(calling("pad", (1, 2, 3)),)),
    layer(
        "pad",
        IMAGES,
        args=((1, 2, 3, 0), "reflect"),
        label="reflect",
        invalid=(calling("pad", (0, 0, 6, 0), "reflect"),),
    ),
    layer("unfold", IMAGES, args=((2, 3), 2, 1)),
    layer("pixel_shuffle", IMAGES, args=(2,), empty=False, invalid=(calling("pixel_shuffle", 3),)),
    layer(
        "interpolate",
        IMAGES,
        kwargs={"scale_factor": 2},
        invalid=(calling("interpolate"), calling("interpolate", 3, mode="linear")),
    ),
    layer("interpolate", IMAGES, kwargs={"size": (9, 7), "mode": "bilinear"}, label="bilinear"),
]
