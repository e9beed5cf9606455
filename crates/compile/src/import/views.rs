//! Views become index arithmetic, and joins and writes through views become updates.

use smallvec::smallvec;

use super::builder::Builder;
use crate::coverage::Event;
use crate::ir::{Dims, Primitive, Size, SliceDim, View, Window, known, sizes};
use crate::program::{Access, Axes, Axis, Elementwise, Fold, Id, Kind, Node, Source, Write};

fn length(size: Size) -> usize {
    size.get().expect("sizes are static")
}

/// A view of `x`, unless it merges dimensions. `shape` is that of the result.
fn viewed(x: &Access, view: &View, shape: &[usize]) -> Option<Access> {
    match view {
        View::Reshape(_) => x.reshape(shape),
        View::Expand(_) => Some(x.expand(shape)),
        View::Permute(dims) => Some(x.pick(dims)),
        View::Slice(cuts) => Some(sliced(x, cuts)),
        View::Windows(windows) => Some(windowed(x, windows, shape)),
        View::Diagonal => {
            let [ref batch @ .., rows, columns] = x.axes[..] else { return None };
            let dim = rows.dim.max(columns.dim);
            let is_one_walk = rows.dim == columns.dim || !rows.moves() || !columns.moves();
            let diagonal = Axis::new(rows.size, dim, rows.step + columns.step);
            is_one_walk.then(|| x.with_axes(batch.iter().copied().chain([diagonal])))
        }
    }
}

fn sliced(x: &Access, cuts: &[SliceDim]) -> Access {
    let mut part = x.with_axes([]);
    for (&cut, &axis) in cuts.iter().zip(&x.axes) {
        match cut {
            SliceDim::All => part.axes.push(axis),
            SliceDim::Index(index) => part.advance(axis, length(index)),
            SliceDim::Range { start, len, step } => {
                part.advance(axis, length(start));
                part.axes.push(axis.strided(length(len), step));
            }
        }
    }
    part
}

fn windowed(x: &Access, windows: &[Window], shape: &[usize]) -> Access {
    let (leading, covered) = x.axes.split_at(x.axes.len() - windows.len());
    let each = || covered.iter().zip(windows);
    let counts =
        each().zip(&shape[leading.len()..]).map(|((axis, window), &count)| axis.strided(count, window.step as isize));
    let entries = each().map(|(axis, window)| axis.strided(window.size, window.dilation as isize));
    x.with_axes(leading.iter().copied().chain(counts).chain(entries))
}

fn shape_of(view: &View, x: &Access) -> Dims {
    let shape = view.shape(sizes(&x.shape())).expect("the shape rule has passed it");
    known(&shape).expect("sizes are static").into()
}

/// The finest shape of which both `a` and `b` are splittings.
fn merged_shape(a: &[usize], b: &[usize]) -> Dims {
    let boundaries = |shape: &[usize]| -> Dims { (1..=shape.len()).map(|end| shape[..end].iter().product()).collect() };
    let (mut shared, others) = (boundaries(a), boundaries(b));
    shared.retain(|boundary| others.contains(boundary));
    shared.iter().scan(1, |last, &boundary| Some(boundary / std::mem::replace(last, boundary))).collect()
}

/// The shape in which a view that `viewed` refuses needs its operand.
fn shape_for(view: &View, x: &Access) -> Dims {
    match (view, &x.shape()[..]) {
        (View::Diagonal, [batch @ .., n, _]) => batch.iter().copied().chain([n * n]).collect(),
        (_, shape) => merged_shape(shape, &shape_of(view, x)),
    }
}

impl Builder {
    pub fn view(&mut self, x: &Access, view: &View) -> Access {
        let shape = shape_of(view, x);
        let shown = viewed(x, view, &shape).unwrap_or_else(|| {
            let merged = self.merged(x, &shape_for(view, x));
            let x = if *view == View::Diagonal { split(&merged, &x.shape()) } else { merged };
            viewed(&x, view, &shape).expect("the dimensions have been merged")
        });
        let shown = self.resolved(shown);
        let node = &self.program.nodes[shown.node];
        match node.kind {
            // Were a small part to pin its base, the next write to the base would copy all of that.
            Kind::Update(_)
                if node.count() > self.thresholds.max_entries.max(self.thresholds.small_part * shown.count()) =>
            {
                self.node(Kind::Map(Elementwise::Copy), node.dtype, &shape, smallvec![shown.squeeze()])
            }
            Kind::Gather if shown.splits_dimension() && shown.count() == node.count() => self.gathered_as(&shown),
            _ => shown,
        }
    }

    /// A view of an update as one of what was written there, if it shows nothing else.
    pub fn resolved(&self, mut view: Access) -> Access {
        while let Some(written) = self.written_at(&view) {
            Event::ReadThroughUpdate.count();
            view = written;
        }
        view
    }

    /// The part of an update's value that is all that a view shows, if one of the latest updates has such a part.
    fn written_at(&self, view: &Access) -> Option<Access> {
        let mut older = view.clone();
        for _ in 0..self.thresholds.max_unrolled {
            let node = &self.program.nodes[older.node];
            let Some(Write { place, add, source: Source::Value }) = node.write() else { break };
            match older.within(place) {
                Some(part) if !add => return Some(part.through(&node.args[1])),
                _ if older.is_apart_from(place) => older = older.through(&node.args[0]),
                _ => break,
            }
        }
        None
    }

    /// A view that shows all of a gather, as a gather of its own, which can fuse with the view's readers.
    fn gathered_as(&mut self, view: &Access) -> Access {
        Event::GatherReshaped.count();
        let Node { dtype, pinned, ref args, .. } = self.program.nodes[view.node];
        let (source, index) =
            (view.squeeze().through_product(&args[0]), self.resolved(view.squeeze().through(&args[1])));
        let gathered = self.node(Kind::Gather, dtype, &view.shape(), smallvec![source, index]);
        self.program.nodes[view.node].pinned = false;
        self.program.nodes[gathered.node].pinned |= pinned;
        gathered
    }

    /// The shape that `x` had, if it is all of a node that only merges the dimensions of another.
    pub fn shape_before_merging(&self, x: &Access) -> Option<Dims> {
        let node = &self.program.nodes[x.node];
        let place = &node.write().filter(|write| write.source == Source::Value && !write.add)?.place;
        let (shape, whole) = (place.shape(), Access::whole(x.node, &node.shape));
        let splits = shape.len() > node.shape.len()
            && place.count() == x.count()
            && merged_shape(&node.shape, &shape) == node.shape;
        (splits && *x == whole && x.reshape(&shape) == Some(Access { node: x.node, ..place.clone() })).then_some(shape)
    }

    /// The shape that a large operand had before its dimensions were merged. In that shape a map can read it where it
    /// lies. One that would have to be copied goes before those that may already lie as they should, and then the newest.
    pub fn shape_of_merged_operand(&self, args: &[&Access]) -> Option<Dims> {
        let large = args.iter().filter(|arg| arg.count() >= self.thresholds.min_unmerged);
        let merged = large.filter_map(|arg| Some((self.shape_before_merging(&arg.squeeze())?, arg.node)));
        let precedence = |&(_, id): &(Dims, Id)| {
            let value = &self.program.nodes[id].args[1];
            (*value != Access::whole(value.node, &self.program.nodes[value.node].shape), id)
        };
        merged.max_by_key(precedence).map(|(shape, _)| shape)
    }

    pub fn reshaped(&mut self, x: &Access, shape: &[usize]) -> Access {
        self.view(x, &View::Reshape(sizes(shape).into()))
    }

    /// A node of this shape with the elements of `x`, whose shape is a splitting of it.
    fn merged(&mut self, x: &Access, shape: &[usize]) -> Access {
        let key = (self.scope, Primitive::View(View::Reshape(sizes(shape).into())), smallvec![x.clone()]);
        if let Some(made) = self.composed.get(&key) {
            return made[0].clone();
        }
        let undef = self.undef(x, shape);
        let merged = self.put(&undef, &split(&Access::whole(0, shape), &x.shape()), x, false);
        self.composed.insert(key, vec![merged.clone()]);
        merged
    }

    fn undef(&mut self, like: &Access, shape: &[usize]) -> Access {
        self.push(Kind::Undef, self.program.dtype(like), shape, smallvec![])
    }

    pub fn cat(&mut self, parts: &[Access], dim: usize) -> Access {
        let mut shape = parts[0].shape();
        shape[dim] = parts.iter().map(|part| part.axes[dim].size).sum();
        let (mut joined, mut start) = (self.undef(&parts[0], &shape), 0);
        for part in parts.iter().filter(|part| part.count() > 0) {
            let len = part.axes[dim].size;
            joined = self.put(&joined, &Access::whole(0, &shape).narrow(dim, start, len), part, false);
            start += len;
        }
        joined
    }

    /// `base`, with `value` put into or added to the part that `path` shows, if index arithmetic can say where.
    pub fn update(&mut self, base: &Access, path: &[View], value: &Access, add: bool) -> Option<Access> {
        let shape = base.shape();
        let follow =
            |whole: Access| path.iter().try_fold(whole, |part, view| viewed(&part, view, &shape_of(view, &part)));
        let is_plain = |place: &Access| place.axes.iter().all(|axis| axis.moves() || axis.size == 1);
        if let Some(place) = follow(Access::whole(0, &shape)) {
            return is_plain(&place).then(|| self.put(base, &place, value, add));
        }
        let flat_shape = match path {
            [view] => shape_for(view, base),
            // Any of the views may be the one that merges, and any dimensions may be its own.
            _ => smallvec![base.count()],
        };
        let place = follow(split(&Access::whole(0, &flat_shape), &shape)).filter(is_plain)?;
        let flat = base.reshape(&flat_shape).unwrap_or_else(|| self.merged(base, &flat_shape));
        let updated = self.put(&flat, &place, value, add);
        Some(self.reshaped(&updated, &shape))
    }

    /// `place` is a view of a node that has the shape of `base`.
    fn put(&mut self, base: &Access, place: &Access, value: &Access, add: bool) -> Access {
        let (shape, dtype) = (base.shape(), self.program.dtype(base));
        let (mut place, mut value, mut base) = (place.squeeze(), value.squeeze(), base.squeeze());
        // To write backwards is to write the flipped value forwards, unless the order of the writes matters.
        for axis in 0..place.axes.len() {
            if place.axes[axis].step < 0 && !place.overlaps() {
                (place, value) = (place.flipped(axis), value.flipped(axis));
            }
        }
        if add && self.is_neutral(&value) {
            return split(&base, &shape);
        }
        let add = add && (!self.is_neutral(&base) || place.overlaps());
        if place.is_permutation_of(&base.shape()) {
            let mut axes = Axes::from_slice(&value.axes);
            for (to, &from) in place.axes.iter().zip(&value.axes) {
                axes[to.dim] = from;
            }
            let value = value.with_axes(axes);
            return split(
                &if add { self.binary(Fold::addition(dtype).binary(), &base, &value) } else { value },
                &shape,
            );
        }
        if !add && place.count() == base.count() {
            base = self.undef(&base, &base.shape());
        }
        self.node(
            Kind::Update(Box::new(Write { place, add, source: Source::Value })),
            dtype,
            &shape,
            smallvec![base, value],
        )
    }
}

fn split(x: &Access, shape: &[usize]) -> Access {
    x.reshape(shape).expect("splitting dimensions needs no copy")
}
