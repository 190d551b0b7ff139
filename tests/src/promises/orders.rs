use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_aqe::DecisionKind::Swap;

use super::*;

const SOURCES: &str = "COPY (SELECT value / 500 AS day, value AS id FROM range(2000)) TO '$DIR/src.parquet'; \
    CREATE EXTERNAL TABLE src STORED AS PARQUET WITH ORDER (day, id) LOCATION '$DIR/src.parquet'; \
    CREATE TABLE picks AS SELECT value * 7919 % 10000 AS id FROM range(30000)";
const JOINED: &str = "SELECT day, src.id FROM picks JOIN src ON picks.id = src.id";

/// The check that docs/writes.md gives, over all the files in `folder`.
async fn rows_out_of_order(scene: &Scene, folder: &str) -> usize {
    let ctx =
        variant(&scene.ctx, "aqe.enabled=false execution.target_partitions=1").enable_url_table();
    let mut count = 0;
    for file in std::fs::read_dir(scene.folder.path().join(folder)).unwrap() {
        let sql = format!(
            "SELECT count(*) FROM (SELECT struct(day, id) < lag(struct(day, id)) OVER () AS is_early \
            FROM '{}') WHERE is_early",
            file.unwrap().path().display()
        );
        count += rows_of(&run(&ctx, &sql).await.unwrap()).parse::<usize>().unwrap();
    }
    count
}

#[tokio::test]
async fn an_insert_sorts_its_files_as_the_table_promises() {
    let scene = Scene::new("", SOURCES).await;
    for (number, order) in ["", "ORDER BY day", "ORDER BY src.id DESC"].iter().enumerate() {
        scene
            .execute(&format!(
                "CREATE EXTERNAL TABLE t{number} (day BIGINT, id BIGINT) STORED AS PARQUET \
            WITH ORDER (day, id) LOCATION '$DIR/t{number}/'"
            ))
            .await;
        scene.gives(&format!("INSERT INTO t{number} {JOINED} {order}"), "6000").await.fired(Swap);
        assert_eq!(rows_out_of_order(&scene, &format!("t{number}")).await, 0, "{order}");
    }
    scene.execute(&format!("COPY ({JOINED}) TO '$DIR/unsorted/' STORED AS PARQUET")).await;
    assert!(rows_out_of_order(&scene, "unsorted").await > 0);
}

#[tokio::test]
async fn only_the_keys_of_an_order_by_are_declared() {
    let scene = Scene::new("", SOURCES).await;
    for (sql, declared) in [
        (JOINED.to_owned(), ""),
        (format!("{JOINED} ORDER BY day"), "day@0 ASC NULLS LAST"),
        (format!("SELECT * FROM ({JOINED} ORDER BY day, 2 LIMIT 5000) WHERE id % 2 = 0"), ""),
    ] {
        let plan = checked(&scene.ctx, &sql).await.plan;
        assert_eq!(plan.output_ordering().iter().join(""), declared, "{sql}");
    }
}

#[tokio::test]
async fn a_copy_sorts_and_says_so_only_if_its_query_has_an_order() {
    let scene = Scene::new("", SOURCES).await;
    for (order, is_sorted) in [("", false), ("ORDER BY day", true)] {
        for format in ["csv", "json", "parquet"] {
            let ran = scene
                .gives(&format!("COPY ({JOINED} {order}) TO '$DIR/out.{format}'"), "6000")
                .await;
            assert_eq!(ran.text().contains("SortExec"), is_sorted, "{}", ran.text());
        }
        let file = std::fs::File::open(scene.folder.path().join("out.parquet")).unwrap();
        let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
        assert_eq!(footer.row_group(0).sorting_columns().is_some(), is_sorted);
    }
}
