/// Puts each node after those that it depends on, and otherwise keeps their order.
/// Fails with the nodes of a cycle, each of which depends on the next.
pub(super) fn sort<'a>(
    count: usize,
    dependencies: impl Fn(usize) -> &'a [usize],
) -> Result<Vec<usize>, Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        No,
        Open,
        Done,
    }

    let mut visits = vec![Visit::No; count];
    let mut sorted = Vec::with_capacity(count);
    // A stack of its own, since a chain may be longer than the thread's stack is deep.
    let mut path = Vec::new();
    for root in 0..count {
        if visits[root] == Visit::No {
            path.push((root, dependencies(root).iter()));
        }
        while let Some((node, rest)) = path.last_mut() {
            visits[*node] = Visit::Open;
            match rest.find(|&&next| visits[next] != Visit::Done) {
                Some(&next) if visits[next] == Visit::Open => {
                    let nodes = path.iter().map(|(node, _)| *node);
                    return Err(nodes.skip_while(|&node| node != next).collect());
                }
                Some(&next) => path.push((next, dependencies(next).iter())),
                None => {
                    visits[*node] = Visit::Done;
                    sorted.push(*node);
                    path.pop();
                }
            }
        }
    }
    Ok(sorted)
}
