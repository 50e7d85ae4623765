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
    /// The requests are evenly spaced. With a seed, they are a Poisson process of the same rate.
    pub fn arrivals(self, span: Duration, seed: Option<u64>) -> Arrivals {
        let mut stretches = self.stretches(span);
        let times = ShapeTimes {
            current: stretches.next(),
            stretches,
            began: 0.0,
            position: 0.0,
            random: seed.map(fastrand::Rng::with_seed),
        };
        Arrivals { times: Box::new(times), span }.cut_at(span)
    }

    fn stretches(self, span: Duration) -> Box<dyn Iterator<Item = Stretch> + Send> {
        match self {
            Self::Constant { rate } => Box::new([Stretch::flat(span, rate)].into_iter()),
            Self::Ramp { from, to } => Box::new([Stretch { seconds: span.as_secs_f64(), from, to }].into_iter()),
            Self::Spike { base, peak, at, length } => {
                Box::new([Stretch::flat(at, base), Stretch::flat(length, peak), Stretch::flat(span, base)].into_iter())
            }
            Self::OnOff { rate, on, off } => {
                let cycles = span.div_duration_f64(on + off).ceil() as u64;
                Box::new((0..cycles).flat_map(move |_| [Stretch::flat(on, rate), Stretch::flat(off, 0.0)]))
            }
        }
    }
}

/// Walks through a shape's stretches, one request at a time.
struct ShapeTimes {
    current: Option<Stretch>,
    stretches: Box<dyn Iterator<Item = Stretch> + Send>,
    /// When the current stretch began, in seconds.
    began: f64,
    /// How many requests into the current stretch the next one comes.
    position: f64,
    random: Option<fastrand::Rng>,
}

impl Iterator for ShapeTimes {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        const ROUNDING_ERROR: f64 = 1e-9;
        let mut stretch = self.current.as_ref()?;
        while self.position >= stretch.requests() - ROUNDING_ERROR {
            self.began += stretch.seconds;
            self.position -= stretch.requests();
            self.current = self.stretches.next();
            stretch = self.current.as_ref()?;
        }
        let time = self.began + stretch.time_of(self.position);
        self.position += match &mut self.random {
            // The gaps of a Poisson process are exponential.
            Some(random) => -(1.0 - random.f64()).ln(),
            None => 1.0,
        };
        Some(Duration::from_secs_f64(time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn per_second(shape: Shape) -> [usize; 4] {
        let mut counts = [0; 4];
        for time in shape.arrivals(SECOND * 4, None).times {
            counts[time.as_secs() as usize] += 1;
        }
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
        assert!((99_000..101_000).contains(&times.len()), "{}", times.len());
        assert!((36_000..37_600).contains(&long_gaps), "{long_gaps}");
    }
}
