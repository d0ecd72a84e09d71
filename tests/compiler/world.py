"""A module full of Python state, the expressions that read it, and the statements that change what each one reads."""

import contextlib
import sys
import types

SOURCE = """
import abc, collections, contextlib, dataclasses, enum, functools, itertools, math, operator, random, types, typing
import weakref
import numpy as np
import numbagrad as ng

number, count, log = 2.0, (), []
items, pair, table, nested = [1.0, 2.0], (1.0, [2.0]), {"a": 1.0, "b": 2.0}, {"k": [{"v": 1.0}]}
ordered, members = collections.OrderedDict(a=1.0, b=2.0), {0, 8}
queue, counter = collections.deque([1.0, 2.0], 4), collections.Counter(a=1)
defaults = collections.defaultdict(float, a=1.0)
space, twin = types.SimpleNamespace(rate=1.0), types.SimpleNamespace(rate=1.0)
proxy, view = types.MappingProxyType(table), table.values()
Point = collections.namedtuple("Point", "x y")
point = Point(1.0, [2.0])

class Meta(type):
    level = 1.0
    def __len__(cls): return 1

class Base(metaclass=Meta):
    shared = 1.0
    def method(self, by=1.0, *, keyword=1.0): return by * keyword
    @classmethod
    def of_class(cls): return cls.shared
    @staticmethod
    def static(): return number

class Other(Base):
    shared = 4.0

class Thing(Base):
    __match_args__ = ("rate",)
    def __init__(self): self.rate, self.spare, self.unread = 1.0, 3.0, np.zeros(0).size
    @property
    def doubled(self): return 2 * self.rate
    def method(self): return super().method() + 1
    def __eq__(self, other): return self.rate == other
    def __getitem__(self, key): return self.rate + key
    def __iter__(self): yield self.rate
    def __contains__(self, value): return value < self.rate
    def __bool__(self): return self.rate > 1
    def __float__(self): return self.rate
    def __format__(self, spec): return str(self.rate)
    def __call__(self): return self.rate
    __hash__ = object.__hash__

class Slotted:
    __slots__ = ("value",)
    def __init__(self): self.value = 1.0

class Attributes(dict):
    __getattr__ = dict.__getitem__

class Fallback:
    def __getattr__(self, name): return table["a"]

class Scaled(float):
    pass

class Descriptor:
    def __init__(self): self.value = 1.0
    def __get__(self, instance, owner): return self.value

class Described:
    field = Descriptor()

class Mapped:
    def __init__(self): self.keys = lambda: ["a"]
    def __getitem__(self, key): return table[key]

class Manager:
    def __init__(self): self.value = 1.0
    def __enter__(self): return self.value
    def __exit__(self, *details): return False

class Mode(enum.Enum):
    LOW, HIGH = 1, 2

class Interface(abc.ABC):
    pass

@dataclasses.dataclass
class Config:
    rate: float = 1.0

thing, slotted, attributes, fallback = Thing(), Slotted(), Attributes(a=1.0), Fallback()
described, mapped, manager, mode, config = Described(), Mapped(), Manager(), Mode.LOW, Config()
scaled, reference, alias = Scaled(1.0), weakref.ref(thing), items
scaled.extra = 1.0
bound, lookup, getter = thing.method, table.get, operator.attrgetter("rate")
weight, flag = ng.ones(()), ng.tensor(True)
weight.factor = 1.0

def helper(by=1.0, history=[1.0], *, keyword=1.0): return by * keyword * history[0]
helper.factor = 1.0
partial = functools.partial(helper, keyword=2.0)

def enclosed():
    value = 1.0
    def get(): return (lambda: value)()
    def put(new):
        nonlocal value
        value = new
    return get, put
get, put = enclosed()

@contextlib.contextmanager
def providing():
    yield number

def generating():
    yield number
    yield from items

def imported():
    from compiled_world import number
    return number

def imported_whole():
    import compiled_world as itself
    return itself.number

def matched(value):
    match value:
        case [first, *_]: return first
        case {"a": found}: return found
        case Config(rate=1.0): return 7.0
        case Thing(rate): return rate
        case Mode.LOW: return 5.0
        case _: return -1.0

def attempted():
    try: return thing.missing
    except AttributeError: return 0.0

def entered(context):
    with context as value: return value

cycle, steps, array, generator = itertools.cycle([1.0, 2.0, 3.0]), itertools.count(), np.ones(2), random.Random(0)
buffer, drawn = bytearray(b"a"), (float(i) for i in itertools.count())
cached = functools.lru_cache(lambda: number)

def counted():
    global count
    count += (1,)
    return len(count)

def restored():
    earlier, thing.rate = thing.rate, 9.0
    value, thing.rate = thing.doubled, earlier
    return value + earlier
"""

RATE = ("thing.rate += 1", "thing.__dict__ = vars(thing) | {'rate': thing.rate + 2}")
NUMBER, ITEM, ENTRY = ("number += 1",), ("items[0] += 5",), ("table['a'] += 1",)
REORDER = ("key = next(iter(table)); table[key] = table.pop(key)",)

# Each read, and changes that it must notice.
GUARDABLE = {
    "number": NUMBER,
    "math.copysign(1, number)": ("number = -number",),
    "items[0]": (*ITEM, "items.reverse()", "items = [items[0] + 5, 1.0]"),
    "len(items)": ("items.append(3.0)",),
    "alias is items": ("alias = list(items) if alias is items else items",),
    "pair[1][0]": ("pair[1][0] += 1", "pair = (1.0, [pair[1][0] + 3])"),
    "point.y[0]": ("point.y[0] += 1",),
    "table['a']": ENTRY,
    "table.get('c', 0.0)": ("table['c'] = table.get('c', 0.0) + 1",),
    "next(iter(table.values()))": REORDER,
    "nested['k'][0]['v']": ("nested['k'][0]['v'] += 1",),
    "next(iter(ordered.values()))": ("ordered.move_to_end(next(iter(ordered)))",),
    "next(iter(members))": ("order = [*members][::-1]; members.clear(); members.update(order)",),
    "9 in members": ("members ^= {9}",),
    "queue[0]": ("queue.rotate()", "queue.appendleft(queue[0] + 5)"),
    "counter['a'] + counter['z']": ("counter['a'] += 1", "counter['z'] += 1"),
    "defaults['a']": ("defaults['a'] += 1",),
    "defaults.default_factory()": (
        "defaults.default_factory = functools.partial(float, defaults.default_factory() + 1)",
    ),
    "proxy['a']": ENTRY,
    "sum(view)": ENTRY,
    "lookup('a')": ENTRY,
    "space.rate": ("space.rate += 1",),
    "space == twin": ("twin.rate = space.rate + (twin == space)",),
    "len(repr(space))": ("space.rate *= 100",),
    "thing.rate": RATE,
    "thing.doubled": (*RATE, "Thing.doubled = property(lambda self, v=thing.doubled: v + self.rate)"),
    "thing.shared": ("Base.shared += 1", "Thing.shared = thing.shared + 1", "thing.shared += 1"),
    "thing.of_class()": ("Thing.shared += 1",),
    "Thing.static()": NUMBER,
    "Thing.shared": ("Thing.__bases__ = (Other,) if Thing.__bases__ == (Base,) else (Base,)",),
    "slotted.value": ("slotted.value += 1",),
    "hasattr(slotted, 'value')": ("slotted = Slotted.__new__(Slotted)",),
    "Thing.level": ("Meta.level += 1",),
    "len(Thing)": ("Meta.__len__ = lambda cls, n=len(Thing): n + 1",),
    "len(type(thing).__name__)": ("Thing.__name__ += 'x'",),
    "len(repr(Base))": ("Base.__qualname__ += 'x'", "Base.__module__ += 'x'"),
    "Other.level": ("Other.__class__ = type('Higher', (Meta,), {'level': Other.level + 1})",),
    "isinstance(config, Interface)": ("Interface.register(Config)",),
    "isinstance(manager, Described)": ("manager.__class__ = type('Both', (Described, Manager), {})",),
    "thing.method()": (
        "Base.method.__defaults__ = (Base.method.__defaults__[0] + 1,)",
        "Base.method.__kwdefaults__['keyword'] += 1",
    ),
    "bound()": ("Base.method.__kwdefaults__['keyword'] += 1",),
    "thing == 1.0": ("thing.rate = 1.0 + (thing.rate == 1.0)",),
    "thing[1]": RATE,
    "[*thing][0]": RATE,
    "1.5 in thing": ("thing.rate = 1.0 + (thing.rate <= 1.5)",),
    "2.0 if thing else 3.0": ("thing.rate = 1.0 + (thing.rate <= 1)",),
    "math.sqrt(thing)": RATE,
    "float(f'{thing}')": RATE,
    "float('{0.rate}'.format(thing))": RATE,
    "float('%(a)s' % table)": ENTRY,
    "thing()": RATE,
    "reference().rate": RATE,
    "getter(thing)": RATE,
    "getattr(thing, 'ra' + chr(116) + 'e')": RATE,
    "getattr(thing, 'absent', 0.0)": ("thing.absent = getattr(thing, 'absent', 0.0) + 1",),
    "attempted()": ("Base.missing = attempted() + 1", "thing.missing = attempted() + 1"),
    "sum(vars(thing).values())": ("thing.spare += 1",),
    "len(thing.__dict__)": ("setattr(thing, f'more{len(vars(thing))}', 0)",),
    "attributes.a": ("attributes['a'] += 1",),
    "fallback.anything": (*ENTRY, "fallback.anything = fallback.anything + 1"),
    "scaled + scaled.extra": ("scaled.extra += 1",),
    "described.field": ("vars(Described)['field'].value += 1",),
    "sum(dict(mapped).values())": (*ENTRY, "mapped.keys = lambda: ['a', 'b']"),
    "sum({**mapped}.values())": ("mapped.keys = lambda: []",),
    "entered(manager)": ("manager.value += 1",),
    "entered(providing())": NUMBER,
    "sum(generating())": (*NUMBER, *ITEM),
    "mode.value": ("mode = Mode(3 - mode.value)",),
    "config == Config()": ("config.rate = 1.0 + (config.rate == 1.0)",),
    "dataclasses.replace(config).rate": ("config.rate += 1",),
    "helper()": (
        "helper.__defaults__ = (helper.__defaults__[0] + 1, [1.0])",
        "helper.__defaults__[1][0] += 1",
        "helper.__code__ = (lambda by=0, history=0, *, keyword=0: 77.0).__code__",
    ),
    "helper.factor": ("helper.factor += 1",),
    "hasattr(get, 'mark')": ("get.mark = True",),
    "len(helper.__name__)": ("helper.__name__ += 'x'",),
    "partial()": ("partial.keywords['keyword'] += 1",),
    "get()": ("put(get() + 1)",),
    "abs(-1.0)": ("abs = lambda value: 5.0",),
    "imported()": NUMBER,
    "imported_whole()": NUMBER,
    "matched(items)": ITEM,
    "matched(table)": ENTRY,
    "matched(config)": ("config.rate = 1.0 + (config.rate == 1.0)",),
    "matched(thing)": (*RATE, "Thing.__match_args__ = ('spare',)"),
    "matched(mode)": ("mode = Mode(3 - mode.value)",),
    "restored()": RATE,
    "weight.factor": ("weight.factor += 1",),
    "weight.ndim": ("weight = weight[None]; weight.factor = 1.0",),
    "weight.requires_grad": ("weight.requires_grad_(not weight.requires_grad)",),
    "weight.grad is None": ("weight.grad = ng.ones_like(weight) if weight.grad is None else None",),
    "2.0 if flag else 3.0": ("flag.logical_not_()",),
}
# These run uncompiled. Most change by themselves.
UNGUARDABLE = {
    "next(cycle)": (),
    "next(steps)": (),
    "next(drawn)": (),
    "generator.random()": (),
    "counted()": (),
    "log.append(0) or len(log)": (),
    "queue.rotate() or queue[0]": (),
    "ordered.move_to_end(next(iter(ordered))) or next(iter(ordered.values()))": (),
    "setattr(Base, 'shared', Base.shared + 1) or Base.shared": (),
    "array[0]": ("array[0] += 1",),
    "buffer[0]": ("buffer[0] += 1",),
    "cached()": ("number += 1; cached.cache_clear()",),
    "globals()['number']": NUMBER,
    "helper.__globals__['number']": NUMBER,
    "get.__closure__[0].cell_contents": ("put(get() + 1)",),
    "generating().gi_frame.f_globals['number']": NUMBER,
    "getattr(helper, ['__globals__'][0])['number']": NUMBER,
    "eval('number')": NUMBER,
    "len(Base.__subclasses__())": ("log.append(Meta('Late', (Base,), {}))",),
    "weight.item()": ("weight.data += 1",),
}
READS = GUARDABLE | UNGUARDABLE


@contextlib.contextmanager
def world(program):
    """The globals of a new module that has the state above, and then `program`."""
    sys.modules["compiled_world"] = module = types.ModuleType("compiled_world")
    try:
        exec(compile(SOURCE + program, __file__, "exec"), vars(module))
        yield vars(module)
    finally:
        del sys.modules["compiled_world"]
