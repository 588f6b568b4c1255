from chatcore_kernels.formats import FORMATS


def format_of(dtype):
    return FORMATS[str(dtype).removeprefix("torch.")]
