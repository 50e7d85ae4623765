//! Rates that change with time.

use std::time::Duration;

use super::Arrivals;

/// Rates are requests a second.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Constant { rate: f64 },
    Ramp { from: f64, to: f64 },
    Spike { base: f64, peak: f64, at: Duration, length: Duration },
    OnOff { rate: f64, on: Duration, off: Duration },
}

/// A stretch of time in which the rate changes evenly.
struct Stretch {
    seconds: f64,
    from: f64,
    to: f64,
}

impl Stretch {
    fn flat(length: Duration, rate: f64) -> Self {
        Self { seconds: length.as_secs_f64(), from: rate, to: rate }
    }

    fn requests(&self) -> f64 {
        (self.from + self.to) / 2.0 * self.seconds
    }

    /// When this many requests have come: the root of a quadratic, in the form that is exact for a flat rate.
    fn time_of(&self, requests: f64) -> f64 {
        let slope = (self.to - self.from) / self.seconds;
        if requests <= 0.0 {
            0.0
        } else {
            2.0 * requests / (self.from + (self.from * self.from + 2.0 * slope * requests).sqrt())
        }
    }
}

impl Shape {
    /// Evenly spaced; or, with a seed, a Poisson process of the same rate.
    pub fn arrivals(self, span: Duration, seed: Option<u64>) -> Arrivals {
        let mut stretches: Box<dyn Iterator<Item = Stretch> + Send> = match self {
            Self::Constant { rate } => Box::new([Stretch::flat(span, rate)].into_iter()),
            Self::Ramp { from, to } => Box::new([Stretch { seconds: span.as_secs_f64(), from, to }].into_iter()),
            Self::Spike { base, peak, at, length } => {
                Box::new([Stretch::flat(at, base), Stretch::flat(length, peak), Stretch::flat(span, base)].into_iter())
            }
            Self::OnOff { rate, on, off } => {
                let cycles = span.div_duration_f64(on + off).ceil() as u64;
                Box::new((0..cycles).flat_map(move |_| [Stretch::flat(on, rate), Stretch::flat(off, 0.0)]))
            }
        };
        let mut random = seed.map(fastrand::Rng::with_seed);
        let (mut stretch, mut began, mut position) = (stretches.next(), 0.0, 0.0);
        let times = std::iter::from_fn(move || {
            while let Some(passed) = stretch.take_if(|stretch| position >= stretch.requests() - 1e-9) {
                (began, position) = (began + passed.seconds, position - passed.requests());
                stretch = stretches.next();
            }
            let time = began + stretch.as_ref()?.time_of(position);
            position += random.as_mut().map_or(1.0, |random| -(1.0 - random.f64()).ln());
            Some(Duration::from_secs_f64(time))
        });
        Arrivals { times: Box::new(times), span }.cut_at(span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn per_second(shape: Shape) -> [usize; 4] {
        let mut counts = [0; 4];
        shape.arrivals(SECOND * 4, None).times.for_each(|time| counts[time.as_secs() as usize] += 1);
        counts
    }

    #[test]
    fn each_shape_sends_what_its_rate_says() {
        assert_eq!(per_second(Shape::Constant { rate: 200.0 }), [200; 4]);
        assert_eq!(per_second(Shape::Ramp { from: 0.0, to: 80.0 }), [10, 30, 50, 70]);
        assert_eq!(per_second(Shape::Ramp { from: 80.0, to: 0.0 }), [70, 50, 30, 10]);
        assert_eq!(per_second(Shape::Spike { base: 5.0, peak: 90.0, at: SECOND, length: SECOND }), [5, 90, 5, 5]);
        assert_eq!(per_second(Shape::OnOff { rate: 7.0, on: SECOND, off: SECOND * 2 }), [7, 0, 0, 7]);
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let times: Vec<_> = Shape::Constant { rate: 1000.0 }.arrivals(SECOND * 100, Some(1)).times.collect();
        let long_gaps = times.windows(2).filter(|pair| pair[1] - pair[0] > SECOND / 1000).count();
        assert!(
            (99_000..101_000).contains(&times.len()) && (36_000..37_600).contains(&long_gaps),
            "{} {long_gaps}",
            times.len()
        );
    }
}
