//! The two kinds of script that a SQL Server shop brings along, run whole.

use crate::rig::{Fails, Kind, Linkwire, Source, Sql, eventually};

fn stamp_type(source: &Source) -> &'static str {
    if source.kind == Kind::Postgres { "timestamp" } else { "datetime" }
}

#[test]
fn a_hand_written_incremental_load() {
    for source in Source::all() {
        let tickets = source.table(&format!("id int PRIMARY KEY, state varchar(10), changed {}", stamp_type(&source)));
        source.run(&format!(
            "INSERT INTO {tickets} VALUES (1, 'open', '2024-01-01 00:00:00'), (2, 'open', '2024-01-02 00:00:00')"
        ));
        let mut linkwire = Linkwire::start();
        linkwire.connect().run(&source.link("desk"));
        let script = include_str!("incremental_load.sql").replace("{tickets}", &tickets).replace('\n', "\r\n");
        for _ in 0..2 {
            let (succeeded, printed) = linkwire.run_script(&script);
            assert!(succeeded && printed.contains("linkwire needs no filegroup"), "{printed}");
        }
        assert_eq!(linkwire.run_script("EXEC mart.LoadTickets"), (true, "notice: Run 1 added 2\n".into()));

        source.run(&format!("UPDATE {tickets} SET state = 'done', changed = '2999-01-01 00:00:00' WHERE id = 1"));
        source.run(&format!("INSERT INTO {tickets} VALUES (3, 'open', '2999-01-01 00:00:00')"));
        linkwire.connect().run("CREATE JOB tickets SCHEDULE '200ms' AS EXEC mart.LoadTickets");
        let second = "SELECT Loader, Status, Updated, Inserted FROM LoadLog WHERE RunId = 2";
        eventually(|| linkwire.connect().rows(second), ["LoadTickets|SUCCESS|1|1"]);
        linkwire.connect().run("DROP JOB tickets");
        linkwire.restart();
        let mut db = linkwire.connect();
        assert_eq!(db.rows("SELECT id, state FROM mart.ticket ORDER BY id"), ["1|done", "2|open", "3|open"]);

        db.run("DROP SERVER desk");
        db.fails("EXEC mart.LoadTickets", "42704", "DESK");
        assert!(
            db.row("SELECT TOP 1 Status, Problem FROM LoadLog ORDER BY RunId DESC").starts_with("FAILED|linked server")
        );
    }
}

#[test]
fn an_etl_source_procedure_is_described_without_running() {
    for source in Source::all() {
        let visits = source.table(&format!("id int, seen {}, page varchar(30)", stamp_type(&source)));
        source.run(&format!(
            "INSERT INTO {visits} VALUES (1, '2020-01-01 00:00:00', 'a'), (2, '2024-01-01 00:00:00', 'b')"
        ));
        let linkwire = Linkwire::start();
        let mut db = linkwire.connect();
        db.run(&format!("{}; CREATE TABLE calls (start datetime)", source.link("web")));
        for _ in 0..2 {
            assert_eq!(
                linkwire.run_script(include_str!("etl_source.sql").replace("{visits}", &visits)),
                (true, "".into())
            );
        }

        let prepared = db.prepare("EXEC dbo.usp_Visits $1").unwrap();
        let columns: Vec<_> = prepared.columns().iter().map(|column| column.name()).collect();
        assert_eq!((prepared.params()[0].name(), &columns[..]), ("timestamp", &["id", "seen", "page"][..]));
        let probes = [
            "SET NO_BROWSETABLE ON; SET FMTONLY ON; EXEC usp_Visits '1992-01-01'; SET FMTONLY OFF",
            "SET FMTONLY ON EXEC usp_Visits NULL SET FMTONLY OFF",
            "DECLARE @h int EXEC sp_prepare @h OUTPUT, N'@P1 datetime', N'EXEC usp_Visits @P1', 1",
        ];
        for probe in probes {
            assert_eq!(linkwire.run_script(probe), (true, "id\tseen\tpage\n".into()), "{probe}");
        }
        assert_eq!(db.rows("EXEC sp_describe_first_result_set N'EXEC usp_Visits @d', N'@d datetime'").len(), 3);
        assert_eq!(
            db.row("SELECT (SELECT count(*) FROM calls), (SELECT count(*) FROM linkwire.remote_queries)"),
            "0|0"
        );

        assert_eq!(db.rows("EXEC usp_Visits @StartDate = '1992-01-01'").len(), 2);
        let by_handle = "DECLARE @h int EXEC sp_prepare @h OUTPUT, N'@P1 datetime', N'EXEC usp_Visits @P1', 0 \
            EXEC sp_execute @h, '2023-01-01' EXEC sp_unprepare @h";
        assert_eq!(db.row(by_handle), "2|2024-01-01 00:00:00|b");
        assert_eq!(db.query(&prepared, &[&std::time::UNIX_EPOCH]).unwrap().len(), 2);
        assert_eq!(db.row("SELECT count(*) FROM calls"), "3");
    }
}
