"""PowerShell's syntax tree. It keeps what tells which commands run with which words, and little else."""

from dataclasses import dataclass


class Node:
    pass


Nodes = tuple[Node, ...]


@dataclass(eq=False)
class Text(Node):
    text: str


@dataclass(eq=False)
class Joined(Node):
    """A string or a bare word with variables in it."""

    pieces: Nodes


@dataclass(eq=False)
class Variable(Node):
    name: str  # with its drive, as in `env:PATH`
    is_splatted: bool = False


@dataclass(eq=False)
class Type(Node):
    name: str  # in lower case, without `System.`


@dataclass(eq=False)
class Group(Node):
    """Statements whose output is a value: `( )`, `$( )`, `@( )`, or items with commas between them."""

    statements: Nodes
    is_list: bool = False  # even if it has one item, `+` adds another
    has_commas: bool = False  # it is an argument such as `a,b`


@dataclass(eq=False)
class Table(Node):
    entries: tuple[tuple[Node, Node], ...]


@dataclass(eq=False)
class Parameter(Node):
    """`-Name` or `-Name:value` in a command, or `$Name = default` where one is declared."""

    name: str
    value: Node | None = None
    is_switch: bool = False


@dataclass(eq=False)
class Block(Node):
    statements: Nodes
    parameters: tuple[Parameter, ...] = ()
    text: str = ""


@dataclass(eq=False)
class Operation(Node):
    operator: str  # in lower case; a cast is `as`
    operands: Nodes


@dataclass(eq=False)
class Member(Node):
    owner: Node
    name: Node
    arguments: Nodes | None  # None for a property


@dataclass(eq=False)
class Assignment(Node):
    target: Node
    operator: str
    value: Node


@dataclass(eq=False)
class Command(Node):
    name: Node
    arguments: Nodes
    is_sourced: bool = False


@dataclass(eq=False)
class Redirected(Node):
    stage: Node
    targets: tuple[tuple[str, Node], ...]  # each with its operator


@dataclass(eq=False)
class Pipeline(Node):
    stages: Nodes


@dataclass(eq=False)
class Chain(Node):
    """Pipelines with `&&` or `||` between them."""

    links: tuple[tuple[str, Node], ...]


@dataclass(eq=False)
class Choice(Node):
    """`if`, `switch` and `catch`: any of the branches may run."""

    tests: Nodes
    branches: Nodes
    subject: Node | None = None  # what `switch` puts in `$_`


@dataclass(eq=False)
class Loop(Node):
    body: Node
    variable: str | None = None  # of `foreach`
    items: Node | None = None


@dataclass(eq=False)
class Sequence(Node):
    statements: Nodes


@dataclass(eq=False)
class Function(Node):
    name: str
    body: Block
