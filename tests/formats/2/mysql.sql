/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!40101 SET @OLD_CHARACTER_SET_RESULTS=@@CHARACTER_SET_RESULTS */;
/*!40101 SET @OLD_COLLATION_CONNECTION=@@COLLATION_CONNECTION */;
/*!40101 SET NAMES utf8mb4 */;
/*!40103 SET @OLD_TIME_ZONE=@@TIME_ZONE */;
/*!40103 SET TIME_ZONE='+00:00' */;
/*!40014 SET @OLD_UNIQUE_CHECKS=@@UNIQUE_CHECKS, UNIQUE_CHECKS=0 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
/*!40101 SET @OLD_SQL_MODE=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;
/*!40111 SET @OLD_SQL_NOTES=@@SQL_NOTES, SQL_NOTES=0 */;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `keelstore_migrations` (
  `name` varchar(129) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin NOT NULL,
  `version` bigint NOT NULL,
  `format` bigint NOT NULL,
  `shape` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin NOT NULL,
  `applied_at` datetime(6) DEFAULT NULL,
  `progress` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin,
  PRIMARY KEY (`name`,`version`),
  CONSTRAINT `keelstore_migrations__name` CHECK ((char_length(`name`) <= 128)),
  CONSTRAINT `keelstore_migrations__progress` CHECK (json_valid(`progress`)),
  CONSTRAINT `keelstore_migrations__shape` CHECK (json_valid(`shape`))
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin ROW_FORMAT=DYNAMIC;
/*!40101 SET character_set_client = @saved_cs_client */;
/*!40000 ALTER TABLE `keelstore_migrations` DISABLE KEYS */;
INSERT INTO `keelstore_migrations` VALUES
('kept',4,2,'[{\"format\":2,\"name\":\"runs\",\"label\":\"runs\",\"columns\":[{\"field\":\"id\",\"name\":\"id\",\"kind\":\"int\",\"auto\":true},{\"field\":\"name\",\"name\":\"name\",\"kind\":\"text\",\"max_len\":20,\"doc\":\"Who ran\"},{\"field\":\"text\",\"name\":\"text\",\"kind\":\"text\",\"nullable\":true},{\"field\":\"count\",\"name\":\"count\",\"kind\":\"int\",\"default\":0},{\"field\":\"real\",\"name\":\"real\",\"kind\":\"float\",\"nullable\":true},{\"field\":\"flag\",\"name\":\"flag\",\"kind\":\"bool\",\"default\":false},{\"field\":\"blob\",\"name\":\"blob\",\"kind\":\"bytes\",\"nullable\":true},{\"field\":\"uuid\",\"name\":\"uuid\",\"kind\":\"uuid\",\"nullable\":true},{\"field\":\"day\",\"name\":\"day\",\"kind\":\"date\",\"nullable\":true},{\"field\":\"time\",\"name\":\"time\",\"kind\":\"datetime\",\"auto\":true},{\"field\":\"price\",\"name\":\"price\",\"kind\":\"decimal\",\"nullable\":true,\"digits\":18,\"scale\":2},{\"field\":\"level\",\"name\":\"level\",\"kind\":\"text\",\"max_len\":4,\"default\":\"low\",\"choices\":[\"high\",\"low\"]},{\"field\":\"data\",\"name\":\"data\",\"kind\":\"json\",\"outline\":\"dict[str,Any]\",\"nullable\":true},{\"field\":\"point\",\"name\":\"point\",\"kind\":\"json\",\"outline\":\"{seen:datetime,x:int}\",\"nullable\":true}],\"primary\":{\"name\":\"runs_pkey\",\"terms\":[[\"id\",false,null]],\"unique\":true},\"indexes\":[{\"name\":\"runs_name_key\",\"terms\":[[\"name\",false,null]],\"unique\":true},{\"name\":\"runs_text_time_desc_idx\",\"terms\":[[\"text\",false,255],[\"time\",true,null]],\"unique\":false}],\"refs\":[],\"checks\":[{\"name\":\"runs_count_ge\",\"label\":\"count_ge\",\"condition\":{\"test\":\">=\",\"of\":[{\"column\":\"count\"},{\"constant\":0,\"type\":{\"kind\":\"int\",\"scale\":0}}]}},{\"name\":\"runs_listed\",\"label\":\"listed\",\"condition\":{\"and\":[{\"or\":[{\"test\":\"==\",\"of\":[{\"column\":\"level\"},{\"constant\":\"low\",\"type\":{\"kind\":\"text\",\"scale\":0}}]},{\"test\":\"==\",\"of\":[{\"column\":\"level\"},{\"constant\":\"high\",\"type\":{\"kind\":\"text\",\"scale\":0}}]}]},{\"or\":[{\"and\":[{\"test\":\"is_null\",\"negated\":true,\"of\":[{\"column\":\"uuid\"}]},{\"test\":\"!=\",\"of\":[{\"column\":\"uuid\"},{\"constant\":\"00000000-0000-0000-0000-000000000007\",\"type\":{\"kind\":\"uuid\",\"scale\":0}}]}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"uuid\"}]}]}]}},{\"name\":\"runs_named\",\"label\":\"named\",\"condition\":{\"or\":[{\"test\":\"contains\",\"negated\":true,\"of\":[{\"column\":\"name\"},{\"constant\":\"!\",\"type\":{\"kind\":\"text\",\"scale\":0}}]},{\"test\":\">\",\"of\":[{\"call\":\"day\",\"type\":{\"kind\":\"date\",\"scale\":0},\"of\":[{\"column\":\"time\"}]},{\"constant\":\"2000-01-01\",\"type\":{\"kind\":\"date\",\"scale\":0}}]}]}},{\"name\":\"runs_near\",\"label\":\"near\",\"condition\":{\"or\":[{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"call\":\"+\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"abs\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"-\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"column\":\"real\"},{\"constant\":1.5,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]},{\"call\":\"float\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"name\"}]}]}]}]},{\"test\":\"<\",\"of\":[{\"call\":\"+\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"abs\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"-\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"column\":\"real\"},{\"constant\":1.5,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]},{\"call\":\"float\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"name\"}]}]}]},{\"constant\":99.0,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]}},{\"name\":\"runs_priced\",\"label\":\"priced\",\"condition\":{\"or\":[{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"price\"}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"price\"}]},{\"test\":\"<\",\"of\":[{\"column\":\"price\"},{\"constant\":\"100.25\",\"type\":{\"kind\":\"decimal\",\"scale\":2}}]}]}},{\"name\":\"runs_sane\",\"label\":\"sane\",\"condition\":{\"test\":\"<=\",\"of\":[{\"call\":\"float\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"when\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"test\":\"==\",\"of\":[{\"column\":\"flag\"},{\"constant\":true,\"type\":{\"kind\":\"bool\",\"scale\":0}}]},{\"call\":\"*\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"count\"},{\"constant\":0,\"type\":{\"kind\":\"int\",\"scale\":0}}]},{\"constant\":0,\"type\":{\"kind\":\"int\",\"scale\":0}}]}]},{\"call\":\"*\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"call\":\"coalesce\",\"type\":{\"kind\":\"float\",\"scale\":0},\"of\":[{\"column\":\"real\"},{\"constant\":0.0,\"type\":{\"kind\":\"float\",\"scale\":0}}]},{\"constant\":0.0,\"type\":{\"kind\":\"float\",\"scale\":0}}]}]}},{\"name\":\"runs_sized\",\"label\":\"sized\",\"condition\":{\"and\":[{\"or\":[{\"and\":[{\"test\":\"is_null\",\"negated\":true,\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"blob\"}]}]},{\"test\":\"!=\",\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"blob\"}]},{\"constant\":9,\"type\":{\"kind\":\"int\",\"scale\":0}}]}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"call\":\"length\",\"type\":{\"kind\":\"int\",\"scale\":0},\"of\":[{\"column\":\"blob\"}]}]}]},{\"or\":[{\"and\":[{\"test\":\"is_null\",\"negated\":true,\"of\":[{\"column\":\"blob\"}]},{\"test\":\"!=\",\"of\":[{\"column\":\"blob\"},{\"constant\":\"/w==\",\"type\":{\"kind\":\"bytes\",\"scale\":0}}]}]},{\"test\":\"is_null\",\"negated\":false,\"of\":[{\"column\":\"blob\"}]}]}]}},{\"name\":\"runs_timed\",\"label\":\"timed\",\"condition\":{\"test\":\"!=\",\"of\":[{\"call\":\"hour\",\"type\":{\"kind\":\"datetime\",\"scale\":0},\"of\":[{\"column\":\"time\"}]},{\"constant\":\"2000-01-01T05:00:00Z\",\"type\":{\"kind\":\"datetime\",\"scale\":0}}]}}]},{\"format\":2,\"name\":\"steps\",\"label\":\"steps\",\"columns\":[{\"field\":\"run_id\",\"name\":\"run_id\",\"kind\":\"int\"},{\"field\":\"number\",\"name\":\"number\",\"kind\":\"int\"},{\"field\":\"run_name\",\"name\":\"run_name\",\"kind\":\"text\",\"max_len\":20,\"nullable\":true}],\"primary\":{\"name\":\"steps_pkey\",\"terms\":[[\"run_id\",false,null],[\"number\",false,null]],\"unique\":true},\"indexes\":[{\"name\":\"steps_run_name_ref\",\"terms\":[[\"run_name\",false,null]],\"unique\":false}],\"refs\":[{\"name\":\"steps_run_id_fkey\",\"columns\":[\"run_id\"],\"target\":\"runs\",\"target_columns\":[{\"name\":\"id\",\"kind\":\"int\",\"scale\":0}],\"on_delete\":\"cascade\"},{\"name\":\"steps_run_name_fkey\",\"columns\":[\"run_name\"],\"target\":\"runs\",\"target_columns\":[{\"name\":\"name\",\"kind\":\"text\",\"scale\":0}],\"on_delete\":\"set_null\"}],\"checks\":[]}]','2027-01-02 02:32:10.673454',NULL);
/*!40000 ALTER TABLE `keelstore_migrations` ENABLE KEYS */;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `runs` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `name` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin NOT NULL COMMENT 'Who ran',
  `text` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin,
  `count` bigint NOT NULL DEFAULT '0',
  `real` double DEFAULT NULL,
  `flag` tinyint(1) NOT NULL DEFAULT '0',
  `blob` longblob,
  `uuid` char(36) CHARACTER SET ascii COLLATE ascii_bin DEFAULT NULL,
  `day` date DEFAULT NULL,
  `time` datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
  `price` decimal(18,2) DEFAULT NULL,
  `level` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin NOT NULL DEFAULT 'low',
  `data` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin,
  `point` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin,
  PRIMARY KEY (`id`),
  UNIQUE KEY `runs_name_key` (`name`),
  KEY `runs_text_time_desc_idx` (`text`(255),`time` DESC,`id` DESC),
  CONSTRAINT `runs__data` CHECK (json_valid(`data`)),
  CONSTRAINT `runs__flag` CHECK ((`flag` in (0,1))),
  CONSTRAINT `runs__level` CHECK ((`level` in (_utf8mb4'high',_utf8mb4'low'))),
  CONSTRAINT `runs__name` CHECK ((char_length(`name`) <= 20)),
  CONSTRAINT `runs__point` CHECK (json_valid(`point`)),
  CONSTRAINT `runs__uuid` CHECK (((`uuid` like _utf8mb4'________-____-____-____-____________') and (`uuid` = lower(`uuid`)))),
  CONSTRAINT `runs_count_ge` CHECK ((`count` >= 0)),
  CONSTRAINT `runs_listed` CHECK ((((`level` = _utf8mb4'low') or (`level` = _utf8mb4'high')) and (((`uuid` is not null) and (`uuid` <> _utf8mb4'00000000-0000-0000-0000-000000000007')) or (`uuid` is null)))),
  CONSTRAINT `runs_named` CHECK (((locate(_utf8mb4'!',`name`) = 0) or (cast(`time` as date) > _utf8mb4'2000-01-01'))),
  CONSTRAINT `runs_near` CHECK (((((abs(((`real` - 1.5e0) + 0)) + cast(char_length(`name`) as double)) + 0) is null) or (((abs(((`real` - 1.5e0) + 0)) + cast(char_length(`name`) as double)) + 0) < 99.0e0))),
  CONSTRAINT `runs_priced` CHECK (((`price` is null) or (`price` is null) or (`price` < 100.25))),
  CONSTRAINT `runs_sane` CHECK ((cast((case when (`flag` = 1) then (`count` * 0) else 0 end) as double) <= ((coalesce(`real`,0.0e0) * 0.0e0) + 0))),
  CONSTRAINT `runs_sized` CHECK (((((length(`blob`) is not null) and (length(`blob`) <> 9)) or (length(`blob`) is null)) and (((`blob` is not null) and (`blob` <> 0xff)) or (`blob` is null)))),
  CONSTRAINT `runs_timed` CHECK ((cast(date_format(`time`,_utf8mb4'%Y-%m-%d %H:00:00') as datetime(6)) <> _utf8mb4'2000-01-01T05:00:00'))
) ENGINE=InnoDB AUTO_INCREMENT=901 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin ROW_FORMAT=DYNAMIC;
/*!40101 SET character_set_client = @saved_cs_client */;
/*!40000 ALTER TABLE `runs` DISABLE KEYS */;
INSERT INTO `runs` VALUES
(1,'plain',NULL,0,NULL,0,NULL,NULL,NULL,'0001-01-01 00:00:00.000000',NULL,'low',NULL,NULL),
(2,'Café 🚢 ','it\'s a \\ line\nand another',9223372036854775807,0.3333333333333333,1,0x00FF27,'80000000-0000-0000-0000-000000000abc','9999-12-31','2031-03-04 05:06:07.700001',-9999999999999999.99,'high','{\"z\":[1,1.0,1000000000000000000000000000000],\"a\":\"\\u0000é\"}','{\"x\":1,\"seen\":\"2031-03-04T00:00:00Z\"}');
/*!40000 ALTER TABLE `runs` ENABLE KEYS */;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `steps` (
  `run_id` bigint NOT NULL,
  `number` bigint NOT NULL,
  `run_name` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin DEFAULT NULL,
  PRIMARY KEY (`run_id`,`number`),
  KEY `steps_run_name_ref` (`run_name`,`run_id`,`number`),
  CONSTRAINT `steps_run_id_fkey` FOREIGN KEY (`run_id`) REFERENCES `runs` (`id`) ON DELETE CASCADE,
  CONSTRAINT `steps_run_name_fkey` FOREIGN KEY (`run_name`) REFERENCES `runs` (`name`) ON DELETE SET NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin ROW_FORMAT=DYNAMIC;
/*!40101 SET character_set_client = @saved_cs_client */;
/*!40000 ALTER TABLE `steps` DISABLE KEYS */;
INSERT INTO `steps` VALUES
(2,1,NULL),
(1,1,'Café 🚢 ');
/*!40000 ALTER TABLE `steps` ENABLE KEYS */;
/*!40103 SET TIME_ZONE=@OLD_TIME_ZONE */;
/*!40101 SET SQL_MODE=@OLD_SQL_MODE */;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
/*!40014 SET UNIQUE_CHECKS=@OLD_UNIQUE_CHECKS */;
/*!40101 SET CHARACTER_SET_CLIENT=@OLD_CHARACTER_SET_CLIENT */;
/*!40101 SET CHARACTER_SET_RESULTS=@OLD_CHARACTER_SET_RESULTS */;
/*!40101 SET COLLATION_CONNECTION=@OLD_COLLATION_CONNECTION */;
/*!40111 SET SQL_NOTES=@OLD_SQL_NOTES */;
