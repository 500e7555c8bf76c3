"""gdb's pretty-printers for spool::Tensor and spool::Shape.

They only read memory, so they work on core files too. Field offsets come from the table
`spool_debug_layout` in the library that the program uses.
"""

import itertools
import math
import struct
from collections.abc import Iterator

import gdb
import gdb.printing

# For each dtype: how `struct` reads an element, and the C++ type that gdb shows it as.
SPOOL_DTYPES = {
    "bool": ("?", "bool"),
    "uint8": ("B", "long"),
    "int8": ("b", "long"),
    "int16": ("h", "long"),
    "int32": ("i", "long"),
    "int64": ("q", "long"),
    "float16": ("e", "float"),
    "bfloat16": ("H", "float"),
    "float32": ("f", "float"),
    "float64": ("d", "double"),
    "complex64": ("ff", "float"),
    "complex128": ("dd", "double"),
}
# `set print elements` may lower this. An IDE asks for every element that it is offered.
SPOOL_MOST_ELEMENTS = 1000


class SpoolMemory:
    """Reads spool's objects in the program. What cannot be such an object raises ValueError."""

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}
        self.sizes: dict[str, int] = {}
        row = struct.Struct("48sqq")
        table = int(gdb.parse_and_eval("(unsigned long) &spool_debug_layout"))
        for address in itertools.count(table, row.size):
            padded, offset, size = row.unpack(self.read(address, row.size))
            name = padded.rstrip(b"\0").decode()
            if not name:
                break
            self.offsets[name], self.sizes[name] = offset, size

    def read(self, address: int, size: int) -> bytes:
        try:
            return bytes(gdb.selected_inferior().read_memory(address, size))
        except (gdb.error, OverflowError) as error:
            raise ValueError(f"no memory at {address:#x}") from error

    def field(self, address: int, name: str) -> int:
        return int.from_bytes(self.read(address + self.offsets[name], self.sizes[name]), "little")

    def shape(self, address: int) -> list[int]:
        count = self.field(address, "shape.size")
        spilled = self.field(address, "shape.spilled")
        if count > (self.offsets["max_ndim"] if spilled else self.sizes["shape.inline"] // 8):
            raise ValueError("too many axes")
        data = spilled or address + self.offsets["shape.inline"]
        return list(struct.unpack(f"{count}q", self.read(data, 8 * count))) if count else []


class SpoolTensorPrinter:
    """Such as `Tensor float32 [2, 3] cpu = {0, 1, 2, 3, 4, 5}`, in row-major order."""

    def __init__(self, memory: SpoolMemory, impl: int) -> None:
        self.memory, self.impl = memory, impl
        self.shape = memory.shape(impl + memory.offsets["tensor.shape"])
        self.strides = memory.shape(impl + memory.offsets["tensor.strides"])
        self.numel = self.field("numel")
        dtypes = {each.enumval: each.name for each in gdb.lookup_type("spool::DType").fields()}
        devices = {
            memory.offsets["cpu"]: "cpu",
            memory.offsets["cuda"]: f"cuda:{self.field('device_index')}",
        }
        if (
            not 0 < self.field("owners") < 2**31
            or len(self.shape) != len(self.strides)
            or min(self.shape, default=0) < 0
            or math.prod(self.shape) != self.numel
            or self.field("dtype") not in dtypes
            or self.field("device_type") not in devices
        ):
            raise ValueError("its fields are inconsistent")
        self.dtype = dtypes[self.field("dtype")].split("::")[-1].rstrip("_")
        self.device = devices[self.field("device_type")]
        self.summary = f"Tensor {self.dtype} {self.shape} {self.device}"
        if self.requires_grad():
            self.summary += " requires_grad"
        self.data = self.find_data()
        if self.data is None:
            self.summary += " (not computed yet)"

    def find_data(self) -> int | None:
        """The first element's address, or None if the values are pending: Note [Fusion]."""
        storage, offsets = self.field("storage"), self.memory.offsets
        flags = self.memory.field(storage, "storage.flags")
        if flags & offsets["pending"]:
            return None
        if not flags & offsets["lazy"]:
            return self.field("data")
        return (
            self.memory.field(storage, "storage.data") + self.field("data") - offsets["lazy_origin"]
        )

    def field(self, name: str) -> int:
        return self.memory.field(self.impl, "tensor." + name)

    def requires_grad(self) -> bool:
        # A view follows a write to its base only when it is next used: Note [Views and writes].
        base = self.field("base")
        is_stale = base and self.memory.field(base, "tensor.epoch") != self.field("epoch")
        if is_stale and not self.field("viewed_without_grad"):
            return self.memory.field(base, "tensor.entry") != 0
        return self.field("entry") != 0

    def element(self, data: int, position: int) -> gdb.Value | str:
        offset = 0
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            position, index = divmod(position, size)
            offset += index * stride
        code, shown_as = SPOOL_DTYPES[self.dtype]
        width = struct.calcsize(code)
        number, *imaginary = struct.unpack(code, self.memory.read(data + offset * width, width))
        if imaginary:
            digits = 9 if shown_as == "float" else 17
            return f"{number:.{digits}g}{imaginary[0]:+.{digits}g}j"
        if self.dtype == "bfloat16":
            (number,) = struct.unpack("f", struct.pack("I", number << 16))
        return gdb.Value(number).cast(gdb.lookup_type(shown_as))

    def to_string(self) -> str:
        return self.summary

    def children(self) -> Iterator[tuple[str, gdb.Value | str]]:
        if self.device != "cpu" or self.data is None:
            return
        try:
            for position in range(min(self.numel, SPOOL_MOST_ELEMENTS)):
                yield f"[{position}]", self.element(self.data, position)
        except ValueError as error:
            yield "error", f"<{error}>"
            return
        if self.numel > SPOOL_MOST_ELEMENTS:
            yield "more", "..."

    def display_hint(self) -> str:
        return "array"


class SpoolText:
    def __init__(self, text: str) -> None:
        self.text = text

    def to_string(self) -> str:
        return self.text


class SpoolPrinters(gdb.printing.PrettyPrinter):
    def __call__(self, value: gdb.Value) -> SpoolTensorPrinter | SpoolText | None:
        name = value.type.strip_typedefs().tag
        if name not in ("spool::Tensor", "spool::Shape"):
            return None
        try:
            memory = SpoolMemory()
            if name == "spool::Shape":
                # A value that lives in registers has no address.
                if value.address is None:
                    return None
                return SpoolText(str(memory.shape(int(value.address))))
            impl = int(value["impl_"]["object_"])
            if not impl:
                return SpoolText("Tensor (undefined)")
            if memory.field(impl, "tensor.is_unread") == 1:
                return SpoolText("Tensor (a selection that has not been read)")
            return SpoolTensorPrinter(memory, impl)
        except ValueError as error:
            return SpoolText(f"<invalid {name}: {error}>")
        except gdb.error:
            # The library is not loaded yet, or the value is optimised out: gdb shows the fields.
            return None


gdb.printing.register_pretty_printer(gdb.current_objfile(), SpoolPrinters("spool"), replace=True)
