"""Who holds a join, word for word as the manual has it, with no regard for speed."""

from bsp_async import START


class Rule:
    """`declared` gives the successors of START and of each node. Every node has a way in."""

    def __init__(self, declared, undeclared):
        self.declared = declared
        nodes = set(declared) - {START}
        self.successors = {n: nodes if n in undeclared else declared[n] for n in declared}

    def reached(self, start, avoiding=()):
        found, todo = set(), [] if start in avoiding else [start]
        while todo:
            new = self.successors[todo.pop()] - found - set(avoiding)
            found |= new
            todo += new
        return found

    def dominates(self, above, node):
        return above == node or node not in {START} | self.reached(START, [above])

    def is_boundary(self, head, join):
        sources = [s for s in self.declared if head in self.declared[s] and self.dominates(head, s)]
        counted = [s for s in sources if s != head and not self.dominates(join, s)]
        return (
            bool(sources)
            and head != join
            and self.dominates(head, join)
            and not any(join in self.reached(source, [head]) for source in counted)
        )

    def holds(self, node, join):
        boundaries = [head for head in self.declared if self.is_boundary(head, join)]
        return node != join and join in self.reached(node, boundaries)

    def behind(self, node, waiting):
        """The waiting joins that the node holds, directly or through others of them."""
        found, todo = set(), [node]
        while todo:
            holder = todo.pop()
            new = {join for join in waiting if self.holds(holder, join)} - found
            found |= new
            todo += new
        return found

    def may_go(self, join, waiting, active):
        """Whether nothing holds it but joins that it holds in turn."""
        own = self.behind(join, waiting)
        return not any(join in self.behind(node, waiting) for node in active) and all(
            other in own for other in waiting if join in self.behind(other, waiting)
        )
