//! What `EXPLAIN` has found, as lines of text or as JSON with PostgreSQL's keys.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::sql::ExplainOptions;

pub struct Report {
    /// The query's plan, and then those of its subqueries.
    pub steps: Vec<Step>,
    pub estimate: Estimate,
    /// Only if the query has run.
    pub totals: Option<Totals>,
}

pub struct Step {
    /// The kind of operator, and after any colon, what it does.
    pub title: String,
    pub details: Vec<(&'static str, String)>,
    pub actual: Option<Actual>,
    pub inputs: Vec<Step>,
}

/// What a step has done.
pub struct Actual {
    pub counts: Vec<(&'static str, usize)>,
    pub time: Duration,
    pub spilled: Option<usize>,
}

pub struct Estimate {
    /// The rows that all steps handle.
    pub cost: u64,
    pub rows: u64,
    /// The bytes of one row.
    pub width: u64,
}

pub struct Totals {
    pub rows: usize,
    pub planning: Duration,
    pub execution: Duration,
}

impl Report {
    pub fn print(mut self, options: ExplainOptions) -> Vec<String> {
        self.totals.take_if(|_| !options.summary);
        if self.steps.is_empty() {
            self.steps.push(Step::titled("Result"));
        }
        if options.json { vec![format!("{:#}", self.json(options))] } else { self.lines(options) }
    }

    fn lines(&self, options: ExplainOptions) -> Vec<String> {
        let mut lines = Vec::new();
        self.steps.iter().for_each(|step| step.write(0, options, &mut lines));
        // postgres_fdw reads these from the end of the first line, and takes a row to cost a hundredth.
        if let Some(first) = lines.first_mut().filter(|_| options.costs && !options.analyze) {
            let Estimate { cost, rows, width } = self.estimate;
            *first += &format!("  (cost=0.00..{:.2} rows={rows} width={width})", cost as f64 / 100.0);
        }
        if let Some(Totals { rows, planning, execution }) = self.totals {
            lines.push(format!("Rows: {rows}"));
            lines.push(format!("Planning time: {:.3} ms", milliseconds(planning)));
            lines.push(format!("Execution time: {:.3} ms", milliseconds(execution)));
        }
        lines
    }

    fn json(&self, options: ExplainOptions) -> Value {
        let mut plans: Vec<Value> = self.steps.iter().map(|step| step.json(options)).collect();
        let mut plan = plans.remove(0);
        for mut subquery in plans {
            subquery["Parent Relationship"] = "SubPlan".into();
            add_input(&mut plan, subquery);
        }
        if options.costs {
            plan["Startup Cost"] = 0.0.into();
            plan["Total Cost"] = (self.estimate.cost as f64 / 100.0).into();
            plan["Plan Rows"] = self.estimate.rows.into();
            plan["Plan Width"] = self.estimate.width.into();
        }
        let mut whole = json!({ "Plan": plan });
        if let Some(Totals { rows, planning, execution }) = self.totals {
            whole["Rows"] = rows.into();
            whole["Planning Time"] = milliseconds(planning).into();
            whole["Execution Time"] = milliseconds(execution).into();
        }
        json!([whole])
    }
}

impl Step {
    pub fn titled(title: &str) -> Self {
        Self { title: title.into(), details: Vec::new(), actual: None, inputs: Vec::new() }
    }

    fn write(&self, depth: usize, options: ExplainOptions, lines: &mut Vec<String>) {
        let margin = " ".repeat(depth * 6);
        let mut line = margin.get(4..).map(|indent| format!("{indent}->  ")).unwrap_or_default() + &self.title;
        if let Some(Actual { counts, time, spilled }) = &self.actual {
            let mut figures: Vec<String> = counts.iter().map(|(name, count)| format!("{name}={count}")).collect();
            figures.extend(options.timing.then(|| format!("time={:.3} ms", milliseconds(*time))));
            figures.extend(spilled.map(|bytes| format!("spilled={bytes}")));
            line += &format!("  ({})", figures.join(" "));
        }
        lines.push(line);
        for (label, text) in &self.details {
            lines.extend(format!("{label}: {text}").lines().map(|line| format!("{margin}  {line}")));
        }
        self.inputs.iter().for_each(|input| input.write(depth + 1, options, lines));
    }

    fn json(&self, options: ExplainOptions) -> Value {
        let (kind, what) = self.title.split_once(": ").unwrap_or((&self.title, ""));
        let mut texts = Map::new();
        for (label, text) in self.details.iter().map(|(label, text)| (*label, text.as_str())).chain([("Detail", what)])
        {
            match texts.get_mut(label) {
                Some(Value::String(earlier)) => *earlier += &format!("\n{text}"),
                _ if text.is_empty() => {}
                _ => _ = texts.insert(label.into(), text.into()),
            }
        }
        let mut plan = Value::Object(texts);
        plan["Node Type"] = kind.into();
        if let Some(Actual { counts, time, spilled }) = &self.actual {
            for (name, count) in counts.iter().copied().chain([("loops", 1)]).chain(spilled.map(|it| ("spill", it))) {
                plan[format!("Actual {}{}", name[..1].to_uppercase(), &name[1..])] = count.into();
            }
            if options.timing {
                plan["Actual Total Time"] = milliseconds(*time).into();
            }
        }
        self.inputs.iter().for_each(|input| add_input(&mut plan, input.json(options)));
        plan
    }
}

fn add_input(plan: &mut Value, input: Value) {
    match &mut plan["Plans"] {
        Value::Array(inputs) => inputs.push(input),
        none => *none = json!([input]),
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}
